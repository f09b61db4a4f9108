//! A real ext4 file system of a test's own, which can fill up or lose its power.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::fd::AsRawFd,
    panic,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use tempfile::TempDir;

use super::eventually;

/// `EXT4_IOC_SHUTDOWN`, and its flag to write neither the journal nor any data.
const SHUTDOWN: libc::Ioctl = 0x8004_587D_u32 as _;
const NO_FLUSH: u32 = 2;

/// Goes past the test runner's capture, so that a skipped test never passes in silence.
pub fn skip(why: &str) {
    let _ = writeln!(io::stderr(), "SKIPPED {}: {why}", thread::current().name().unwrap());
}

/// For a test that changes its thread for good. The name stays, since a role is found by it.
pub fn in_own_thread(test: impl FnOnce() + Send) {
    let named = thread::Builder::new().name(thread::current().name().unwrap().into());
    thread::scope(|scope| named.spawn_scoped(scope, test).unwrap().join())
        .unwrap_or_else(|cause| panic::resume_unwind(cause));
}

/// Runs a test in a mount namespace of its own, so that its mounts end with it.
pub fn with_mounts(test: impl FnOnce() + Send) {
    in_own_thread(|| {
        // SAFETY: the flag changes only which mounts and working directory this thread sees.
        let is_apart = unsafe { libc::unshare(libc::CLONE_NEWNS) } == 0;
        let ready = is_apart
            && run("mount --make-rprivate", "/".as_ref()).is_ok()
            && File::open("/dev/loop-control").is_ok();
        if ready { test() } else { skip("it needs root and loop devices, to mount a file system") }
    });
}

/// Runs a command with `path` as its last argument, and returns what it prints.
pub fn run(command: &str, path: &Path) -> Result<String, String> {
    let mut words = command.split_whitespace();
    let output = Command::new(words.next().unwrap()).args(words).arg(path).output();
    let output = output.map_err(|error| format!("{command}: {error}"))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// Only for use inside [`with_mounts`].
pub struct Volume {
    path: PathBuf,
    image: PathBuf,
    dir: TempDir,
}

impl Volume {
    pub fn new(bytes: u64) -> Self {
        let dir = tempfile::tempdir().unwrap();
        // The image is in memory, where the syncs of the file system inside it are quick.
        run("mount -t tmpfs none", dir.path()).unwrap();
        let (path, image) = (dir.path().join("mount"), dir.path().join("image"));
        fs::create_dir(&path).unwrap();
        File::create(&image).unwrap().set_len(bytes).unwrap();
        run("mkfs.ext4 -q -m 0 -b 4096 -E lazy_journal_init=1", &image).unwrap();
        let volume = Self { path, image, dir };
        volume.mount();
        volume
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn mount(&self) {
        // Without these, ext4 would by itself save much of what a program forgets to sync.
        let options = "noauto_da_alloc,commit=600,noinit_itable";
        let device = run("losetup --find --show", &self.image).unwrap();
        let mounted = run(&format!("mount -o {options} {device}"), &self.path);
        // The device then goes with the mount.
        run("losetup --detach", device.as_ref()).unwrap();
        mounted.unwrap();
    }

    /// Throws away all that has not reached the device, and mounts what is left.
    pub fn cut_power(&self) {
        let (root, flag) = (File::open(&self.path).unwrap(), NO_FLUSH);
        let device = |path: &Path| rustix::fs::stat(path).unwrap().st_dev;
        assert_ne!(device(&self.path), device(self.dir.path()), "the image is not mounted");
        // SAFETY: the request reads one `u32`, which outlives the call.
        assert_eq!(unsafe { libc::ioctl(root.as_raw_fd(), SHUTDOWN, &raw const flag) }, 0);
        drop(root);
        eventually("no process uses the file system", || run("umount", &self.path).is_ok());
        self.mount();
    }

    /// Takes every free block, until the file that it returns is dropped.
    pub fn fill(&self) -> File {
        let filler = tempfile::tempfile_in(&self.path).unwrap();
        rustix::fs::syncfs(&filler).unwrap();
        for step in [16 << 20, 1 << 20, 4096] {
            let end = || filler.metadata().unwrap().len();
            while rustix::fs::fallocate(&filler, rustix::fs::FallocateFlags::empty(), end(), step)
                .is_ok()
            {}
        }
        filler
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        let _ = run("umount --lazy", self.dir.path());
    }
}
