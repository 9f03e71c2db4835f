# scripts/setup puts a toolchain in .tools if the installed one cannot be given the wasm target.
export PATH := $(CURDIR)/.tools/rust/bin:$(PATH):$(HOME)/.cargo/bin:/usr/sbin:/sbin
export CUDA_PATHFINDER := $(CURDIR)/.tools/pathfinder

POLICIES := $(notdir $(patsubst %/Cargo.toml,%,$(wildcard policies/*/Cargo.toml policies/examples/*/Cargo.toml)))

.PHONY: demo test lint build dist package accuracy bench gpu-files gpu-test fuzz schemas setup

demo: setup
	cargo build --locked
	@scripts/demo target/debug/cudagate

test: setup
	@scripts/test

lint: setup
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
	cargo clippy --locked $(POLICIES:%=-p %) --target wasm32-unknown-unknown -- -D warnings

build: setup
	cargo build --locked --release

dist: setup
	cargo build --locked --profile dist

package: dist
	packaging/build

CORPUS ?= /var/tmp/cudagate-corpus

accuracy: build
	tests/accuracy/build $(CORPUS)
	python3 -B tests/accuracy/score.py target/release/cudagate $(CORPUS)

# With no Rust, these two use the files that `make gpu-files` made on another machine.
bench:
	@if command -v cargo >/dev/null; then $(MAKE) dist; fi
	tests/bench/run

gpu-test:
	@if command -v cargo >/dev/null; then $(MAKE) gpu-files; fi
	tests/gpu/run

gpu-files: setup
	tests/gpu/prepare

fuzz: setup
	tests/fuzz/run

schemas: setup
	for message in input decision question answer; do \
	  cargo run -q --locked -- policy schema $$message >docs/schema/$$message.json; done

setup:
	@scripts/setup
