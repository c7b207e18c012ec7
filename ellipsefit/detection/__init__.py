"""The detection pipeline: `pipeline.run_pipeline`, and a module for each of its steps."""
