//! Loads and runs WebAssembly policies.

mod facts;
mod metadata;
mod origin;
mod policy;
mod sandbox;
mod settings;

pub use facts::Facts;
pub use metadata::{Metadata, Role};
pub use policy::Policy;
pub use sandbox::{Answers, Asked, Trace};
pub use settings::{Settings, known_wants};

use crate::error::{Error, Result};
use cudagate_system::cache::Cache;
use sha2::{Digest, Sha256};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;
use wasmtime::{InstancePre, Linker, Module};

/// A policy that is built into the binary.
pub struct Bundled {
    pub name: &'static str,
    pub digest: &'static str,
    metadata: &'static str,
    pub wasm: &'static [u8],
}

impl Bundled {
    pub fn metadata(&self) -> Metadata {
        Metadata::parse(self.metadata).expect("the SDK wrote it")
    }
}

impl std::fmt::Debug for Bundled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

pub static BUNDLED: [Bundled; 5] = include!(concat!(env!("OUT_DIR"), "/bundled.rs"));

/// How long to wait for another process that is compiling the same module.
const COMPILE_TIMEOUT: Duration = Duration::from_secs(60);

pub fn digest(wasm: &[u8]) -> String {
    format!("{:x}", Sha256::digest(wasm))
}

pub struct Sandbox {
    linker: Linker<sandbox::State>,
    cache: Arc<Cache>,
    /// Differs between engines whose compiled code does.
    flavour: u64,
    fuel: u64,
}

impl Sandbox {
    pub fn new(cache: Arc<Cache>, fuel: u64) -> Result<Self> {
        let mut config = wasmtime::Config::new();
        config
            .consume_fuel(true)
            .max_wasm_stack(sandbox::MAX_STACK)
            // A decision must replay exactly, on any CPU.
            .cranelift_nan_canonicalization(true)
            .relaxed_simd_deterministic(true)
            // These only serve backtraces, and cost time on every load.
            .native_unwind_info(false)
            .generate_address_map(false)
            .wasm_backtrace_max_frames(None);
        // Checking each access costs time, and saves the 4 GiB of addresses that `ulimit -v` may deny.
        if rustix::process::getrlimit(rustix::process::Resource::As).current.is_some() {
            config
                .memory_reservation(sandbox::MAX_MEMORY as u64)
                .memory_guard_size(64 << 10)
                .memory_reservation_for_growth(0);
        }
        let engine = wasmtime::Engine::new(&config)?;
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Ok(Self { linker: sandbox::linker(&engine)?, cache, fuel, flavour: hasher.finish() })
    }

    fn entry_name(&self, digest: &str) -> String {
        format!("policy/{digest}-{:016x}", self.flavour)
    }

    #[allow(unsafe_code, reason = "loads native code that this engine made")]
    fn precompiled(&self, name: &str) -> Option<Module> {
        let file = self.cache.verified(name)?;
        // SAFETY: only a trusted user can have written the file, its checksum holds, and entries
        // are replaced by rename and never changed in place.
        unsafe { Module::deserialize_open_file(self.linker.engine(), file) }.ok()
    }

    /// The second value is whether it had to be compiled.
    fn prepare(&self, wasm: &[u8], digest: &str) -> Result<(InstancePre<sandbox::State>, bool)> {
        let name = self.entry_name(digest);
        let (module, compiled) = match self.precompiled(&name) {
            Some(module) => (module, false),
            None => {
                Metadata::read(wasm)?;
                let _lock = self.cache.lock("compile", COMPILE_TIMEOUT);
                match self.precompiled(&name) {
                    Some(module) => (module, false),
                    None => (self.compile(wasm, &name)?, true),
                }
            }
        };
        Ok((sandbox::link(&self.linker, &module)?, compiled))
    }

    fn compile(&self, wasm: &[u8], name: &str) -> Result<Module> {
        let module =
            Module::from_binary(self.linker.engine(), wasm).map_err(Error::InvalidModule)?;
        self.cache.store_bytes(name, module.serialize()?);
        Ok(module)
    }
}
