PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
INSTALLED_DEV := .venv/.installed-dev
# LightGBM needs OpenMP. Where the system has none, the copy in scikit-learn's wheel is linked here.
OPENMP := $(CURDIR)/.venv/openmp
export LD_LIBRARY_PATH := $(OPENMP)$(if $(LD_LIBRARY_PATH),:$(LD_LIBRARY_PATH))
LINK_OPENMP = $(BIN)/python -c 'import lightgbm' 2>/dev/null || [ "$$(uname)" != Linux ] || { mkdir -p "$(OPENMP)" \
	&& ln -sf "$(CURDIR)"/.venv/lib/*/site-packages/scikit_learn.libs/libgomp* "$(OPENMP)/libgomp.so.1"; }
# The tests start about a hundred Python processes, and each would otherwise compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-floors test-newest test-cluster test-disk test-browser test-image soak lint bench bench-release bench-bias-variance \
	bench-warnings bench-expectations bench-nothing-lost bench-matching bench-accuracy openapi lock

run: $(INSTALLED)
	$(BIN)/foldwise serve $(ARGS)

# In file order, the slow tests of whole processes come early, so both workers finish together.
test: $(INSTALLED_DEV)
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# Every dependency at its floor. The tests that need the developers' tools are left out.
test-floors:
	$(PYTHON) -m venv --clear .venv-floors
	sed -nE '/^dependencies/,/^]/s/ *"([a-z0-9-]+)[^>]*>=([^,"]+).*/\1==\2/p' pyproject.toml > .venv-floors/floors.txt
	.venv-floors/bin/python -m pip install -q -c .venv-floors/floors.txt -e '.[test]'
	.venv-floors/bin/pytest -n 2 --dist loadfile --ignore tests/browser --ignore tests/cluster \
		--ignore tests/app/test_openapi.py $(ARGS)

# Every dependency at its newest version, which is what an install without the lock file gets.
test-newest:
	$(PYTHON) -m venv --clear .venv-newest
	.venv-newest/bin/python -m pip install -q -e '.[test]'
	.venv-newest/bin/pytest -n 2 --dist loadfile --ignore tests/browser --ignore tests/cluster \
		--ignore tests/app/test_openapi.py $(ARGS)

# Needs PostgreSQL's server programs and docker-compose; the tests start their own server.
test-cluster: $(INSTALLED_DEV)
	$(BIN)/pytest -m cluster $(ARGS)

# Mounts a small tmpfs in a namespace of its own, so it needs Linux with user namespaces, and no root.
test-disk: $(INSTALLED_DEV)
	unshare --map-root-user --mount $(BIN)/pytest -m disk $(ARGS)

# Needs `chromium`, and `firefox-esr` or `firefox`, on PATH.
test-browser: $(INSTALLED_DEV)
	$(BIN)/pytest -m browser $(ARGS)

# Needs a Docker engine; or else Debian's buildah and debootstrap, as root.
test-image: $(INSTALLED_DEV)
	$(BIN)/pytest -m image $(ARGS)

# Needs PostgreSQL's server programs.
soak: $(INSTALLED_DEV)
	$(BIN)/python -m benchmarks.soak $(ARGS)

lint: $(INSTALLED_DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED_DEV)
	$(BIN)/python benchmarks/speed.py $(ARGS)

# EARLIER is the `foldwise` command of the release to compare with.
bench-release: $(INSTALLED_DEV)
	$(BIN)/python benchmarks/earlier_release.py $(EARLIER)

bench-bias-variance: $(INSTALLED_DEV)
	$(BIN)/python benchmarks/bias_variance.py $(ARGS)
	$(BIN)/python benchmarks/intervals.py
	$(BIN)/python benchmarks/prediction_intervals.py

bench-warnings: $(INSTALLED_DEV)
	$(BIN)/python benchmarks/real_warnings.py $(ARGS)

bench-expectations: $(INSTALLED_DEV)
	$(BIN)/python benchmarks/expectations.py $(ARGS)

bench-nothing-lost: $(INSTALLED_DEV)
	$(BIN)/python benchmarks/nothing_lost.py $(ARGS)

bench-matching: $(INSTALLED_DEV) .venv-splink/.installed
	PYTHONPATH=. $(BIN)/python benchmarks/matching.py --peer-python .venv-splink/bin/python $(ARGS)

.venv-splink/.installed:
	$(PYTHON) -m venv .venv-splink
	.venv-splink/bin/python -m pip install -q splink==5.0.0 recordlinkage==0.14 pandas pyarrow
	touch $@

bench-accuracy: $(INSTALLED_DEV) .venv-autogluon/.installed
	$(BIN)/python benchmarks/accuracy.py --peer-python .venv-autogluon/bin/python $(ARGS)

.venv-autogluon/.installed:
	$(PYTHON) -m venv .venv-autogluon
	.venv-autogluon/bin/python -m pip install -q 'autogluon.tabular[lightgbm,catboost,xgboost]==1.6.3'
	touch $@

openapi: $(INSTALLED)
	$(BIN)/foldwise openapi > openapi/openapi.json

# Needs uv on PATH.
lock:
	uv pip compile -q pyproject.toml --extra dev --universal --no-header --no-annotate -o requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install -q -c requirements.lock -e .
	$(LINK_OPENMP)
	touch $@

$(INSTALLED_DEV): pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install -q -c requirements.lock -e '.[dev]'
	$(LINK_OPENMP)
	touch $@ $(INSTALLED)
