# scripts/setup puts a toolchain in .tools if the installed one cannot be given the wasm target.
export PATH := $(CURDIR)/.tools/rust/bin:$(PATH):$(HOME)/.cargo/bin:/usr/sbin:/sbin
export CUDA_PATHFINDER := $(CURDIR)/.tools/pathfinder

.PHONY: demo test lint build package bench gpu-files gpu-test fuzz schemas setup

demo: setup
	cargo build --locked
	@scripts/demo target/debug/cudagate

test: setup
	cargo test --locked --workspace --lib --tests
	cargo test --locked --doc -p cudagate-sdk

lint: setup
	cargo fmt --all --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --workspace --exclude cudagate --target wasm32-unknown-unknown -- -D warnings

build: setup
	cargo build --locked --release

package: build
	packaging/build

# With no Rust, these two use the files that `make gpu-files` made on another machine.
bench:
	@if command -v cargo >/dev/null; then $(MAKE) build; fi
	bench/run

gpu-test:
	@if command -v cargo >/dev/null; then $(MAKE) gpu-files; fi
	tests/gpu/run

gpu-files: setup
	tests/gpu/prepare

fuzz: setup
	fuzz/run

schemas: setup
	for message in input decision question answer; do \
	  cargo run -q --locked -- policy schema $$message >docs/schema/$$message.json; done

setup:
	@scripts/setup
