# Tools and build output live in one cache folder: ~/.cache/weir, or $WEIR_CACHE.
WITH := scripts/with-tools
JOB ?= examples/first.toml
SERVERS ?= mysql-8.0 mysql-9 mariadb
HOST := target/release/host

.PHONY: run build dist test test-connectors test-jvm test-versions bench chaos fuzz soak lint

# The default job starts over each time, so that there is always something to see.
run: build
	$(HOST) run "$(JOB)" $(if $(filter file,$(origin JOB)),--fresh) $(ARGS)

build:
	scripts/install rust protoc
	$(WITH) cargo build --release --locked
	@mkdir -p $(dir $(HOST))
	@$(WITH) sh -c 'cp "$$CARGO_TARGET_DIR/release/host" $(HOST).new' && mv $(HOST).new $(HOST)

dist: build
	scripts/dist target/dist

test-connectors: build
	scripts/install cargo-component python
	$(WITH) scripts/build-test-connectors

test: test-connectors
	scripts/install mysql postgres minio faketime debezium kafka pulsar duckdb-iceberg prometheus kubernetes chromium
	$(WITH) cargo test --workspace --exclude weir --locked
	$(WITH) $(if $(ARGS),pytest $(ARGS),scripts/test-in-halves)

test-jvm: build
	scripts/install python mysql minio duckdb-iceberg spark hudi-0.15 hudi-1.0 metastore catalog hdfs
	$(WITH) pytest tests/jvm $(ARGS)

test-versions: build
	scripts/install python faketime $(SERVERS)
	for server in $(SERVERS); do $(WITH) pytest tests/cdc --server $$server $(ARGS) || exit; done

bench: build
	scripts/install python mysql mysql-8.0 postgres minio debezium flink-cdc kafka kcat duckdb-iceberg
	$(WITH) python -m tests.bench $(ARGS)

chaos fuzz soak: test-connectors
	scripts/install mysql postgres minio kafka pulsar
	$(WITH) python -m tests.trust.$@ $(ARGS)

lint:
	scripts/install rust protoc python
	$(WITH) cargo fmt --all --check
	$(WITH) cargo clippy --workspace --all-targets --locked -- -D warnings
	cd examples/connectors && ../../$(WITH) sh -c 'cargo fmt --check && cargo clippy --all-targets --locked -- -D warnings'
	cd connectors/sql && ../../$(WITH) sh -c 'cargo fmt --check && cargo clippy --all-targets --locked -- -D warnings'
	$(WITH) ruff check .
	$(WITH) ruff format --check .
	$(WITH) scripts/check-types
