//! Takes the driver libraries out of a compat package, in whichever form NVIDIA or conda-forge ship it.

use anyhow::{Context, Result, bail};
use cudagate_formats::catalog;
use cudagate_image::archive::compression;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub fn unpack(package: &Path, folder: &Path) -> Result<()> {
    let mut file = BufReader::new(File::open(package).context("cannot read it")?);
    match file.fill_buf()? {
        [b'!', b'<', b'a', b'r', b'c', b'h', ..] => {
            let mut archive = ar::Archive::new(file);
            while let Some(entry) = archive.next_entry().transpose()? {
                if entry.header().identifier().starts_with(b"data.tar") {
                    return from_tar(entry, folder);
                }
            }
            bail!("it has no data.tar, so it is cut short or no Debian package")
        }
        [0xed, 0xab, 0xee, 0xdb, ..] => from_rpm(file, folder),
        [b'P', b'K', ..] => {
            let mut archive =
                zip::ZipArchive::new(file).context("it is cut short, or no conda package")?;
            for index in 0..archive.len() {
                let entry = archive.by_index(index)?;
                if entry.name_raw().starts_with(b"pkg-") {
                    return from_tar(entry, folder);
                }
            }
            bail!("it is no conda package")
        }
        _ => from_tar(file, folder),
    }
}

fn decompress<'a>(source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut source = BufReader::new(source);
    match source.fill_buf()? {
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Ok(Box::new(lzma_rust2::XzReader::new(source, true))),
        _ => compression::decompress(source),
    }
}

/// Only the name of a path is used, so nothing lands outside the folder.
pub fn keep(path: &str, size: u64, contents: &mut impl Read, folder: &Path) -> Result<()> {
    let name = cudagate_sdk::file_name(path);
    if size > 0 && catalog::SET_MEMBERS.contains(&catalog::stem(name)) {
        cudagate_system::files::create_folders(folder)?;
        let mut file = File::create(folder.join(name))?;
        anyhow::ensure!(io::copy(contents, &mut file)? == size, "it is cut short, in {name}");
        file.set_permissions(PermissionsExt::from_mode(0o755))?;
        file.sync_all()?;
    }
    Ok(())
}

fn from_tar(source: impl Read, folder: &Path) -> Result<()> {
    let mut archive = tar::Archive::new(decompress(source)?);
    for entry in archive.entries()? {
        let mut entry =
            entry.context("it is cut short, or is no .deb, .rpm, .conda or tar file")?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        keep(&path, entry.size(), &mut entry, folder)?;
    }
    // The checksum comes last.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop).context("it is damaged")
}

fn from_rpm(mut file: impl Read, folder: &Path) -> Result<()> {
    let mut skip = |length: u64| {
        let mut header = [0; 16];
        io::copy(&mut file.by_ref().take(length), &mut io::sink())?;
        file.read_exact(&mut header)?;
        let number = |at: usize| {
            u64::from(u32::from_be_bytes(*header[at..].first_chunk().expect("it has 16 bytes")))
        };
        io::Result::Ok(16 * number(8) + number(12))
    };
    // A lead of 96 bytes, the signature's header padded to 8, and the package's header.
    let length = skip(96)
        .and_then(|signature| skip(signature.next_multiple_of(8)))
        .context("it is cut short")?;
    io::copy(&mut file.by_ref().take(length), &mut io::sink())?;
    let mut payload = decompress(file)?;
    loop {
        let mut entry = cpio::NewcReader::new(payload).context("it is cut short or damaged")?;
        let (path, size, is_last) = (
            entry.entry().name().to_owned(),
            entry.entry().file_size(),
            entry.entry().is_trailer(),
        );
        if rustix::fs::FileType::from_raw_mode(entry.entry().mode()).is_file() {
            keep(&path, size.into(), &mut entry, folder)?;
        }
        payload = entry.finish()?;
        if is_last {
            return io::copy(&mut payload, &mut io::sink()).map(drop).context("it is damaged");
        }
    }
}
