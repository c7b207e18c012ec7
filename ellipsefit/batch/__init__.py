"""Detection on many images: input discovery, the executor, the journal, and the output sinks.

`job.BatchJob.run` shows how the parts fit together. Nothing here prints or installs a signal handler.
"""
