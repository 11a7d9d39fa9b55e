PYTHON ?= python3
# The build of PyTorch: cpu, a CUDA build such as cu126, or pypi for the default one.
TORCH ?= $(if $(wildcard /dev/nvidia[0-9]*),pypi,cpu-if-reachable)
BUILDS := https://download.pytorch.org/whl
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet
# Asked first, since pip would go on to its other indexes, and may take torch and torchvision from two builds.
reachable = $(BIN)/python -c 'from urllib.request import urlopen; urlopen("$(BUILDS)/$(1)/", timeout=10)' 2>/dev/null
install_build = $(INSTALL) --index-url $(BUILDS)/$(1) torch torchvision

.PHONY: install demo test test-all lint docs

install: .venv/installed

demo: install
	$(BIN)/mmcil demo

test: lint
	$(BIN)/pytest -n 2 --dist loadfile -m 'not slow'

test-all: lint
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/installed-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/mkdocs build

docs: .venv/installed-tests
	$(BIN)/python tools/reference.py
	$(BIN)/mkdocs build

.venv/installed: setup.py $(wildcard requirements/*.txt)
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 10) <= sys.version_info[:2] <= (3, 12) else \
		"mmcil needs Python 3.10 to 3.12. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	@echo 'Installing into .venv, which takes a few minutes.'
ifeq ($(TORCH),cpu-if-reachable)
	@if $(call reachable,cpu); then $(call install_build,cpu); else \
		echo "PyTorch's CPU build cannot be reached, so this takes the default one, of several GB."; fi
else ifneq ($(TORCH),pypi)
	@$(call reachable,$(TORCH)) || { echo '$(BUILDS)/$(TORCH) cannot be reached. Try TORCH=pypi.'; exit 1; }
	$(call install_build,$(TORCH))
endif
	$(INSTALL) -r requirements/runtime.txt -r requirements/openmmlab-deps.txt
	$(INSTALL) --no-deps -r requirements/openmmlab.txt -e .
	touch $@

.venv/installed-tests: .venv/installed
	$(INSTALL) -r requirements/tests.txt
	$(INSTALL) --no-deps -r requirements/tests-no-deps.txt
	touch $@
