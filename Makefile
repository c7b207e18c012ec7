PYTHON ?= python$(shell cat .python-version)
BIN = .venv/bin

.PHONY: demo test test-quality lint docs bench

demo: .venv/installed
	$(BIN)/python demos/detect_photo.py

# One process per core, each with one thread.
PYTEST = OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses logical --maxprocesses 4 --dist worksteal

test: .venv/installed-dev
	$(PYTEST) -m "not quality"

# What the shipped weights detect and learn.
test-quality: .venv/installed-dev
	$(PYTEST) -m quality

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/ty check --python .venv

docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

# The peers go into a directory of their own, because OpenCV's builds cannot share an environment.
bench: .venv/installed-peers
	$(if $(DATA),,$(error Name the data sets' directory: make bench DATA=path))
	PYTHONPATH=.venv/peers $(BIN)/python benchmarks/detection.py "$(DATA)"

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@ .venv/installed

.venv/installed-peers: .venv/installed-dev
	$(BIN)/python -m pip install --upgrade --target .venv/peers --no-deps opencv-contrib-python-headless ultralytics ultralytics-thop
	$(BIN)/python -m pip install polars psutil requests
	touch $@
