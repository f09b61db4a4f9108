//! Stand-ins for the C library's functions that take a path.
//!
//! Each tells the recording what is about to be read and then calls the real function. While no
//! call is computing, that costs one load. Python's audit hook would not do, since it sees nothing
//! of what Polars, PyArrow or DuckDB read; nor would inotify, which does not say who read.

use std::{
    env,
    ffi::{CStr, OsStr, c_char, c_int},
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering},
};

use libc::{AT_FDCWD, O_ACCMODE, O_CREAT, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY};

use super::{
    elf::{self, Redirect},
    inputs::Look,
    recording::{is_observed, read_path, read_working_directory, unobserved, wrote},
};

/// Every one of these functions takes at most six integers or pointers and returns one. On x86-64
/// and AArch64 those go in the same registers whether or not it is variadic. A cancelled thread
/// unwinds through it.
type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize) -> usize;

const CWD: usize = AT_FDCWD as usize;

/// What a call is about to do, with its arguments as they came.
enum Event {
    Open { directory: usize, path: usize, flags: c_int },
    OpenStream { path: usize, mode: usize },
    Status { directory: usize, path: usize },
    Resolve { path: usize },
    List { path: usize },
    ListOpen { directory: usize },
    MakeDirectory { directory: usize, path: usize },
    Replace { directory: usize, path: usize },
    WorkingDirectory,
}

macro_rules! redirects {
    ($($($name:literal)|+ => |$arguments:pat_param| $event:expr,)*) => {
        [$($({
            static REAL: AtomicUsize = AtomicUsize::new(0);
            unsafe extern "C-unwind" fn hook(
                a: usize, b: usize, c: usize, d: usize, e: usize, f: usize,
            ) -> usize {
                if is_observed() {
                    let $arguments = [a, b, c, d];
                    // SAFETY: these are the arguments of the C function of this name.
                    unsafe { observe($event) };
                }
                // SAFETY: `REAL` is set before any library is pointed here. See also `Function`.
                unsafe {
                    let real = REAL.load(Ordering::Acquire);
                    std::mem::transmute::<usize, Function>(real)(a, b, c, d, e, f)
                }
            }
            Redirect { name: $name, hook: hook as Function as usize, real: &REAL }
        },)+)*]
    };
}

/// Points every loaded library at the stand-ins.
pub fn install() -> io::Result<()> {
    use Event::*;
    if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        return Err(io::Error::other("reads are tracked only on x86-64 and AArch64"));
    }
    elf::redirect(&redirects! {
        c"open" | c"open64" | c"__open_2" | c"__open64_2" =>
            |[path, flags, ..]| Open { directory: CWD, path, flags: flags as c_int },
        c"openat" | c"openat64" | c"__openat_2" | c"__openat64_2" =>
            |[directory, path, flags, _]| Open { directory, path, flags: flags as c_int },
        c"fopen" | c"fopen64" | c"freopen" | c"freopen64" =>
            |[path, mode, ..]| OpenStream { path, mode },
        c"stat" | c"stat64" | c"lstat" | c"lstat64" | c"access" | c"readlink" =>
            |[path, ..]| Status { directory: CWD, path },
        c"__xstat" | c"__xstat64" | c"__lxstat" | c"__lxstat64" =>
            |[_, path, ..]| Status { directory: CWD, path },
        c"fstatat" | c"fstatat64" | c"statx" | c"faccessat" | c"readlinkat" =>
            |[directory, path, ..]| Status { directory, path },
        c"__fxstatat" | c"__fxstatat64" => |[_, directory, path, _]| Status { directory, path },
        c"realpath" | c"__realpath_chk" => |[path, ..]| Resolve { path },
        c"opendir" | c"scandir" | c"scandir64" => |[path, ..]| List { path },
        c"fdopendir" => |[directory, ..]| ListOpen { directory },
        c"mkdir" => |[path, ..]| MakeDirectory { directory: CWD, path },
        c"mkdirat" => |[directory, path, ..]| MakeDirectory { directory, path },
        c"rename" => |[_, path, ..]| Replace { directory: CWD, path },
        c"renameat" | c"renameat2" => |[_, _, directory, path]| Replace { directory, path },
        c"getcwd" | c"__getcwd_chk" => |_| WorkingDirectory,
    })
}

/// # Safety
///
/// Each `path` and `mode` must be null or a C string.
unsafe fn observe(event: Event) {
    let text = |pointer: usize| match pointer {
        0 => &[][..],
        // SAFETY: the caller's promise.
        _ => unsafe { CStr::from_ptr(pointer as *const c_char) }.to_bytes(),
    };
    let given = |pointer| Path::new(OsStr::from_bytes(text(pointer)));
    let found = |directory: usize, pointer| locate(directory as c_int, given(pointer));
    let read = |path: Option<PathBuf>, look| path.iter().for_each(|it| read_path(it, look, false));
    let errno = io::Error::last_os_error().raw_os_error().unwrap_or(0);
    unobserved(|| match event {
        Event::Open { directory, path, flags } => opened(directory as c_int, given(path), flags),
        Event::OpenStream { path, mode } => {
            let access = |one_way| if text(mode).contains(&b'+') { O_RDWR } else { one_way };
            let flags = match text(mode).first() {
                Some(b'r') => access(O_RDONLY),
                Some(b'a') => access(O_WRONLY) | O_CREAT,
                _ => O_WRONLY,
            };
            opened(AT_FDCWD, given(path), flags);
        }
        Event::Status { directory, path } => read(found(directory, path), Look::Status),
        Event::Resolve { path } => {
            let path = found(CWD, path).unwrap_or_default();
            let links = path.ancestors().filter(|part| part.is_symlink());
            links.chain(path.parent().and(Some(&*path))).for_each(|part| {
                read_path(part, Look::Status, false);
            });
        }
        Event::List { path } => read(found(CWD, path), Look::Listing),
        Event::ListOpen { directory } => {
            read(locate(directory as c_int, ".".as_ref()), Look::Listing);
        }
        Event::MakeDirectory { directory, path } => {
            found(directory, path).iter().filter(|path| !path.exists()).for_each(|it| wrote(it));
        }
        Event::Replace { directory, path } => {
            found(directory, path).iter().for_each(|it| wrote(it))
        }
        Event::WorkingDirectory => read_working_directory(),
    });
    // SAFETY: it is this thread's own.
    unsafe { *libc::__errno_location() = errno };
}

pub fn opened(directory: c_int, path: &Path, flags: c_int) {
    let Some(path) = locate(directory, path) else { return };
    let access = flags & O_ACCMODE;
    if flags & (libc::O_DIRECTORY | libc::O_PATH) != 0 {
        read_path(&path, Look::Status, false);
    } else if access == O_WRONLY || flags & O_TRUNC != 0 || (flags & O_CREAT != 0 && !path.exists())
    {
        wrote(&path);
    } else {
        read_path(&path, Look::Content, access == O_RDONLY);
    }
}

/// The absolute path, unless it is the kernel's. That is told with no allocation, since allocators
/// read such files.
fn locate(directory: c_int, path: &Path) -> Option<PathBuf> {
    let is_kernels = |path: &Path| {
        ["/proc", "/sys", "/dev"].iter().any(|root| path.starts_with(root))
            && !["/dev/shm", "/dev/stdin", "/dev/fd"].iter().any(|root| path.starts_with(root))
    };
    if path.as_os_str().is_empty() || is_kernels(path) {
        return None;
    }
    let base = match directory {
        _ if path.is_absolute() => PathBuf::new(),
        AT_FDCWD => {
            read_working_directory();
            env::current_dir().ok()?
        }
        _ => fs::read_link(format!("/proc/self/fd/{directory}")).ok()?,
    };
    Some(base.join(path).components().collect::<PathBuf>()).filter(|path| !is_kernels(path))
}
