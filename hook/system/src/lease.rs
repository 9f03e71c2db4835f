//! Reads a file at a moment when nobody has it open for writing.

use crate::files::Identity;
use std::fs::File;
use std::io::{Error, ErrorKind, Read, Result};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(10);
const TRIES: u32 = 500;
const F_SETSIG: libc::c_int = 10;

/// While the lease lasts, which is until the file is closed, a writer's `open` waits.
#[allow(unsafe_code, reason = "rustix has no leases")]
fn lease(file: &File) -> Result<()> {
    // A waiting writer is announced by SIGIO, which would end the process. SIGURG is ignored.
    // SAFETY: both calls take a descriptor that is open, and a number.
    let is_taken = unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) == 0
    };
    if is_taken { Ok(()) } else { Err(Error::last_os_error()) }
}

pub fn read_whole(path: &Path) -> Result<Vec<u8>> {
    for _ in 0..TRIES {
        let (mut file, mut bytes) = (File::open(path)?, Vec::new());
        let leased = lease(&file).map_err(|error| error.kind());
        file.read_to_end(&mut bytes)?;
        // NFS gives no lease, and nor does any filesystem to a user who is not the owner.
        let is_still =
            || rustix::fs::fstat(&file).is_ok_and(|stat| Identity::from(&stat).has_settled());
        let is_remote =
            || crate::mounts::filesystem_type(&file) == Some(libc::NFS_SUPER_MAGIC as u32);
        if leased.is_ok()
            || ((leased != Err(ErrorKind::WouldBlock) || is_remote())
                && (is_still() || !file.metadata()?.is_file()))
        {
            return Ok(bytes);
        }
        drop(file);
        std::thread::sleep(PAUSE);
    }
    Err(Error::other("another program keeps it open for writing"))
}
