PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
ENGINES := $(VENV)/.engines
WEED := $(VENV)/seaweedfs/bin/weed
LLAMA_SERVER := $(VENV)/llama.cpp/bin/llama-server
OLDER_SPARKS := $(VENV)/sparks/3.5 $(VENV)/sparks/4.0
MASTER ?= local[*]
SPARK_CONF ?= conf/spark-local.conf

.PHONY: setup demo wikipedia arxiv test pins long-test release-test slowest-test install-test cluster-test spark-versions-test fault-test engines-test vllm-test lowest-versions-test gpu-test py-files lint format \
	bench-build bench-bucket bench-wikitext bench-documents bench-entities bench-entity-cost bench-serve bench-quality bench-search bench-answers bench-recall bench-engines bench-rows bench-states bench-neighbors bench-footprint constraints

setup: $(READY)

# torch goes first and alone, so that nothing else chooses its build.
$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gramtable needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	scripts/pip_install.sh $(VENV) torch==2.13.0
	scripts/pip_install.sh $(VENV) -e '.[dev]'
	scripts/ensure_java.sh $(VENV)
	touch $@

# llama.cpp is compiled, which takes some minutes. A native build crashes in its AMX kernels with GCC 12.
# The quantizers go to a folder of their own, because transformers would import them in every process.
$(ENGINES): $(READY)
	CMAKE_ARGS='-DGGML_NATIVE=OFF -DLLAVA_BUILD=OFF' scripts/pip_install.sh $(VENV) -e '.[llama-cpp]' psutil sentencepiece
	scripts/pip_install.sh $(VENV) --no-deps --upgrade --target $(VENV)/quantizers bitsandbytes torchao
	touch $@

# Real servers for tests, from conda-forge: one of S3, and llama.cpp's.
$(WEED) $(LLAMA_SERVER): PACKAGE = $(notdir $(abspath $(@D)/..))
$(WEED) $(LLAMA_SERVER): | $(READY)
	$(or $(shell command -v micromamba || command -v mamba || command -v conda),$(error $(PACKAGE) comes from conda-forge: install micromamba)) \
		create --yes --quiet --prefix $(abspath $(VENV))/$(PACKAGE) --override-channels --channel conda-forge $(PACKAGE)

$(OLDER_SPARKS): | $(READY)
	$(BIN)/pip install --quiet --disable-pip-version-check --target $@ 'pyspark==$(notdir $@).*'

demo: $(READY)
	$(BIN)/python scripts/demo_corpus.py out/demo-corpus
	$(BIN)/gramtable build conf/demo.toml
	$(BIN)/gramtable generate out/demo "Aggregate function: returns" --max-new-tokens 16 --explain
	@echo "To see inside the table, open out/demo.report.html"
	$(BIN)/gramtable ask out/demo "How large are the blocks of a gramtable table?"

# With no INPUT, the public corpus is downloaded to DATA. ARGS go to the build, as in ARGS='--set mine.max_order=3'.
wikipedia arxiv: DATA ?= out/downloads/$@
wikipedia arxiv: $(READY)
	$(if $(INPUT),,$(BIN)/python -m gramtable_pipeline.sources.download $@ '$(DATA)' $(if $(URL),--url '$(URL)'))
	export PATH="$(abspath $(BIN)):$$PATH" && JAVA_HOME=$$(python -m gramtable_pipeline.java) && export JAVA_HOME && \
	spark-submit --master '$(MASTER)' --properties-file '$(SPARK_CONF)' jobs/build_table.py conf/$@.toml \
		$(foreach path,$(or $(INPUT),$(DATA)),--input '$(path)') $(if $(OUT),--out '$(OUT)') $(ARGS)

# Two processes of one thread each, because the tiny models gain nothing from more threads.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

# Records the output of the stages that have a new version.
pins: $(READY)
	$(BIN)/pytest tests/pipeline/test_versions.py --repin

long-test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m long -n 2 --dist loadfile

# What .ci/run leaves out for its time: the slowest builds, two fresh installs, a compile of llama.cpp, a cluster and an S3 server.
release-test: slowest-test engines-test install-test cluster-test

slowest-test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slowest -n 2 --dist loadfile

install-test: $(READY)
	$(BIN)/pytest -m install

cluster-test: $(READY) $(WEED)
	$(BIN)/pytest -m cluster

# Spark 3.5 needs Java 17 or older.
spark-versions-test: $(READY) $(OLDER_SPARKS)
	$(BIN)/pytest -m sparks

fault-test: $(READY)
	$(BIN)/pytest -m faults

engines-test: $(ENGINES) $(LLAMA_SERVER)
	PYTHONPATH=$(VENV)/quantizers $(BIN)/pytest -m engines tests/engines/test_quantized.py
	$(BIN)/pytest -m engines tests/engines --ignore tests/engines/test_quantized.py

# ENV is an environment of your own that has vLLM. gramtable and pytest are installed into it.
vllm-test:
	$(or $(ENV),$(error Give an environment with vLLM: make $@ ENV=folder))/bin/pip install --quiet -e '.[vllm]' openai pytest
	$(ENV)/bin/pytest -m vllm tests/vllm

# The tests, on the lowest version of each dependency. It leaves out those of what such versions lack: states, a matrix as
# logits_to_keep, and the pooling that the fixtures' bare encoder was given.
LOWEST ?= out/lowest-versions
lowest-versions-test:
	$(PYTHON) -m venv --clear $(LOWEST)
	grep -oE '"[a-z-]+>=[0-9.]+' pyproject.toml | tr -d '"' | sed 's/>=/==/' > $(LOWEST)/lowest.txt
	$(LOWEST)/bin/pip install --quiet -c $(LOWEST)/lowest.txt torch==2.13.0
	$(LOWEST)/bin/pip install --quiet -c $(LOWEST)/lowest.txt -e '.[dev]'
	scripts/ensure_java.sh $(LOWEST)
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest -n 2 --dist loadfile \
		-k 'not (state or conversation or every_way_of_calling or have_the_encoders_vectors)'

# Needs no download and no Spark. ARGS=--compiled also times a compiled model, which takes some minutes.
gpu-test: $(READY)
	$(BIN)/pytest -m gpu -rs tests/gpu
	$(BIN)/python -m benchmarks.gpu $(ARGS)

# For spark-submit --py-files.
ZIP ?= out/gramtable.zip
py-files:
	mkdir -p $(dir $(ZIP))
	$(PYTHON) -m zipfile -c $(ZIP) schemas/gramtable_schemas runtime/gramtable pipeline/gramtable_pipeline

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Needs Linux, KenLM's lmplz and build_binary on the PATH, and 15 GB free. ARGS='--only kenlm' runs one part.
bench-build: $(READY)
	$(BIN)/pip install --quiet duckdb psutil tokengrams
	$(BIN)/python -m benchmarks.building $(or $(INPUT),$(error Give a corpus: make $@ INPUT=path)) $(ARGS)

bench-bucket: $(READY) $(WEED)
	$(BIN)/python -m benchmarks.bucket $(or $(INPUT),$(error Give a corpus: make $@ INPUT=folder)) $(ARGS)

# wikiextractor is AGPL: a peer to measure against, and no dependency.
bench-wikitext: $(READY)
	$(BIN)/pip install --quiet wikiextractor==3.1.0 mwparserfromhell pylatexenc
	$(BIN)/python -m benchmarks.markup $(or $(INPUT),$(error Give a dump: make $@ INPUT=path)) $(if $(TEX),--papers $(TEX))

bench-documents: $(READY)
	$(BIN)/python -m benchmarks.documents $(or $(INPUT),$(error Give a corpus: make $@ INPUT=path))

bench-entities: $(READY)
	$(BIN)/python -m benchmarks.entities $(or $(INPUT),$(error Give a CoNLL file: make $@ INPUT=path))

bench-entity-cost: $(READY)
	$(BIN)/python -m benchmarks.entity_cost $(or $(INPUT),$(error Give a corpus: make $@ INPUT=path))

# Needs Linux, fio, and 13 GB free beside the table.
bench-serve: $(READY)
	$(BIN)/pip install --quiet engramdb-python==0.3.0
	$(BIN)/python -m benchmarks.serving $(or $(TABLE),out/demo) $(or $(INPUT),out/demo-corpus/test.jsonl) $(ARGS)

# About an hour on two cores. A part that has a result in out/quality is not run again.
bench-quality: $(READY)
	$(BIN)/python -m benchmarks.quality $(or $(DATA),$(error Give the data: make $@ DATA=folder)) $(ARGS)

# About half an hour on two cores. Needs Linux and 8 GB of memory. A part that has a result in out/search is not run again.
bench-search: $(READY)
	$(BIN)/pip install --quiet bm25s tantivy
	$(BIN)/python -m benchmarks.search $(or $(DATA),$(error Give the data: make $@ DATA=folder)) $(ARGS)

# About 40 minutes on two cores. It shares bench-search's tables.
bench-answers: $(READY)
	$(BIN)/pip install --quiet bm25s
	$(BIN)/python -m benchmarks.answers $(or $(DATA),$(error Give the data: make $@ DATA=folder)) $(ARGS)

# About two hours on two cores. A part that has a result in out/recall is not run again.
bench-recall: $(READY)
	$(BIN)/python -m benchmarks.recall $(or $(DATA),$(error Give the data: make $@ DATA=folder)) $(ARGS)

# About an hour on two cores, and ten minutes for each table. Needs llama.cpp's own programs on the PATH. It shares bench-recall's tables.
bench-engines: $(ENGINES)
	$(BIN)/python -m benchmarks.engines $(or $(DATA),$(error Give the data: make $@ DATA=folder)) $(ARGS)

# Needs Linux, 16 GB of memory and 14 GB free in out/.
bench-rows: $(READY)
	$(BIN)/python -m benchmarks.rows $(or $(INPUT),$(error Give a corpus and other text: make $@ INPUT=path TEXT=path)) $(TEXT)

# About half an hour on two cores. A part that has a result in out/search is not run again.
bench-states: $(READY)
	$(BIN)/pip install --quiet bm25s
	$(BIN)/python -m benchmarks.states $(or $(DATA),$(error Give the data: make $@ DATA=folder)) $(ARGS)

bench-neighbors: $(READY)
	$(BIN)/python -m benchmarks.neighbors $(or $(TABLE),out/demo) $(or $(INPUT),out/demo-corpus/test.jsonl)

bench-footprint: $(READY)
	$(BIN)/python -m benchmarks.footprint

# Pins what is installed now. A local version such as torch's +cpu is not on every index.
constraints:
	PYTHONPATH=$(VENV)/quantizers $(BIN)/pip freeze --exclude-editable --exclude wikiextractor --exclude mwparserfromhell --exclude pylatexenc --exclude engramdb-python --exclude duckdb --exclude tokengrams --exclude bm25s --exclude tantivy | sed 's/+.*//' > constraints.txt
