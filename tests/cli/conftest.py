from stub_engine import stub_engine  # noqa: F401
