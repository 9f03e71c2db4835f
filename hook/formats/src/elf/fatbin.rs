//! The headers of the fatbins in `.nv_fatbin`, as nvcc 11 to 13 write them.
//!
//! A fatbin is a 16-byte header and a run of entries. An entry's header gives its kind,
//! architecture and version even when its payload is compressed, so one small cubin is all that
//! is ever unpacked.

use super::Bytes;
use cudagate_sdk::cuda::{Arch, Variant};
use cudagate_sdk::{CudaVersion, GpuCode, Ptx, PtxVersion};
use std::collections::BTreeSet;
use std::io::Read;
use std::ops::Range;

const MAGIC: u64 = 0xba55_ed50;
const FATBIN_HEADER: u64 = 16;
const ENTRY_HEADER: usize = 64;

const KIND_PTX: u16 = 1;
const KIND_CUBIN: u16 = 2;
/// Link-time IR, which the driver does not load.
const KIND_LTO: u16 = 8;

const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
const FLAG_SPECIFIC: u64 = 0x10_0000;
const FLAG_FAMILY: u64 = 0x20_0000;

const MAX_TARGETS: usize = 128;
const MAX_CUBIN: u64 = 4 << 20;

/// Little-endian fields of a header that has been read whole.
struct Fields<const N: usize>([u8; N]);

impl<const N: usize> Fields<N> {
    fn read(file: &impl Bytes, offset: u64) -> Option<Self> {
        file.up_to(offset, N).try_into().ok().map(Self)
    }

    fn get(&self, offset: usize, size: usize) -> u64 {
        self.0[offset..offset + size]
            .iter()
            .rev()
            .fold(0, |value, byte| value << 8 | u64::from(*byte))
    }
}

struct CodeHeader {
    kind: u16,
    payload: Range<u64>,
    packed_size: u64,
    version: (u32, u32),
    arch: Arch,
    flags: u64,
    unpacked_size: u64,
}

impl CodeHeader {
    fn read(file: &impl Bytes, offset: u64) -> Option<Self> {
        let fields = Fields::<ENTRY_HEADER>::read(file, offset)?;
        let header_size = Some(fields.get(4, 4)).filter(|size| *size >= 48)?;
        let start = offset.checked_add(header_size)?;
        let flags = fields.get(40, 8);
        let variant = match (flags & FLAG_SPECIFIC != 0, flags & FLAG_FAMILY != 0) {
            (true, _) => Variant::Specific,
            (_, true) => Variant::Family,
            _ => Variant::Plain,
        };
        Some(Self {
            kind: fields.get(0, 2) as u16,
            payload: start..start.checked_add(fields.get(8, 8))?,
            packed_size: fields.get(16, 4),
            version: (fields.get(26, 2) as u32, fields.get(24, 2) as u32),
            arch: Arch::new(fields.get(28, 4) as u32, variant),
            flags,
            unpacked_size: fields.get(56, 8),
        })
    }

    fn stored_size(&self) -> u64 {
        self.payload.end - self.payload.start
    }

    /// The release named in the cubin's `.note.nv.tkinfo`.
    fn toolkit(&self, file: &impl Bytes) -> Option<CudaVersion> {
        let stored =
            |size: u64| (size <= MAX_CUBIN).then(|| file.up_to(self.payload.start, size as usize));
        let cubin = if self.flags & FLAG_ZSTD != 0 {
            let (packed, mut cubin) = (stored(self.packed_size)?, Vec::new());
            let decoder = ruzstd::decoding::StreamingDecoder::new_with_max_window_size(
                packed.as_slice(),
                2 * MAX_CUBIN,
            )
            .ok()?;
            decoder.take(MAX_CUBIN).read_to_end(&mut cubin).ok()?;
            cubin
        } else if self.flags & FLAG_LZ4 != 0 {
            let mut cubin = vec![0; self.unpacked_size.min(MAX_CUBIN) as usize];
            lz4_flex::block::decompress_into(&stored(self.packed_size)?, &mut cubin).ok()?;
            cubin
        } else {
            stored(self.stored_size())?
        };
        const LEAD: &[u8] = b"Cuda compilation tools, release ";
        memchr::memmem::find(&cubin, b".note.nv.tkinfo")?;
        let rest = &cubin[memchr::memmem::find(&cubin, LEAD)? + LEAD.len()..];
        str::from_utf8(&rest[..rest.iter().take(12).position(|byte| *byte == b',')?])
            .ok()?
            .parse()
            .ok()
    }
}

#[derive(Default)]
struct Scan {
    native: BTreeSet<Arch>,
    ptx: BTreeSet<Ptx>,
    /// The smallest cubin of the newest format, which is the one most likely to name its toolkit.
    sample: Option<CodeHeader>,
    unknown_kind: bool,
    /// How many more entries are packed with Zstandard than not.
    zstd_lead: i64,
}

impl Scan {
    /// `None` if it had to stop before the end.
    fn walk(
        &mut self,
        file: &impl Bytes,
        section: Range<u64>,
        proceed: &mut impl FnMut() -> bool,
    ) -> Option<()> {
        let mut offset = section.start;
        while offset.saturating_add(FATBIN_HEADER) <= section.end {
            proceed().then_some(())?;
            let header = Fields::<{ FATBIN_HEADER as usize }>::read(file, offset)?;
            if header.get(0, 8) == 0 {
                // The linker pads between the fatbins of different objects.
                offset += 8;
                continue;
            }
            let (header_size, size) = (header.get(6, 2), header.get(8, 8));
            (header.get(0, 4) == MAGIC && header.get(4, 2) == 1 && header_size >= FATBIN_HEADER)
                .then_some(())?;
            offset = offset.checked_add(header_size)?;
            let end = offset.checked_add(size).filter(|end| *end <= section.end)?;
            while offset < end {
                (proceed() && self.native.len() + self.ptx.len() < MAX_TARGETS).then_some(())?;
                let entry =
                    CodeHeader::read(file, offset).filter(|entry| entry.payload.end <= end)?;
                offset = entry.payload.end;
                self.add(entry);
            }
            offset =
                section.start.checked_add((offset - section.start).checked_next_multiple_of(8)?)?;
        }
        Some(())
    }

    fn add(&mut self, entry: CodeHeader) {
        self.zstd_lead += if entry.flags & FLAG_ZSTD != 0 { 1 } else { -1 };
        match entry.kind {
            KIND_PTX => {
                _ = self.ptx.insert(Ptx {
                    arch: entry.arch,
                    isa: PtxVersion::new(entry.version.0, entry.version.1),
                })
            }
            KIND_CUBIN => {
                self.native.insert(entry.arch);
                let merit =
                    |entry: &CodeHeader| (entry.version, std::cmp::Reverse(entry.stored_size()));
                if self.sample.as_ref().is_none_or(|sample| merit(&entry) > merit(sample)) {
                    self.sample = Some(entry);
                }
            }
            KIND_LTO => {}
            _ => self.unknown_kind = true,
        }
    }
}

/// Lists a section's code. `proceed` is asked before each header. `None` if it holds no code.
pub fn read(
    file: &impl Bytes,
    section: Range<u64>,
    mut proceed: impl FnMut() -> bool,
) -> Option<GpuCode> {
    let mut scan = Scan::default();
    let finished = scan.walk(file, section, &mut proceed).is_some();
    let code = GpuCode {
        toolkit: scan.sample.and_then(|cubin| cubin.toolkit(file)),
        native: scan.native.into_iter().collect(),
        ptx: scan.ptx.into_iter().collect(),
        partial: !finished || scan.unknown_kind,
        zstd: scan.zstd_lead > 0,
    };
    (code.partial || !code.native.is_empty() || !code.ptx.is_empty()).then_some(code)
}
