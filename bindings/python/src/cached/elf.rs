//! Points the imports of the loaded libraries at other functions.

use std::{
    collections::HashSet,
    ffi::{CStr, CString, c_char, c_int, c_void},
    io, ptr, slice,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
};

use blockd::types::PerProcess;
use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_RELACOUNT: usize = 0x6fff_fff9;

/// The relocations that fill a word with a symbol's address: in data, in the GOT and in the PLT.
const ADDRESS_KINDS: [u32; 3] =
    if cfg!(target_arch = "x86_64") { [1, 6, 7] } else { [257, 1025, 1026] };

/// The only version of `__xstat` and its kin, which newer C libraries hide from `dlsym`.
const OLDEST_GLIBC: &CStr =
    if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };

/// The base addresses of the libraries that are done.
static DONE: PerProcess<Mutex<HashSet<usize>>> = PerProcess::new();

pub struct Redirect {
    pub name: &'static CStr,
    pub hook: usize,
    /// Is given the address of the function that the hook stands in for.
    pub real: &'static AtomicUsize,
}

#[repr(C)]
struct Relocation {
    offset: usize,
    info: u64,
    addend: i64,
}

struct Library {
    name: CString,
    base: usize,
    segments: Vec<Elf64_Phdr>,
}

/// Does the libraries that it has not done before.
pub fn redirect(redirects: &[Redirect]) -> io::Result<()> {
    let mut done = DONE.get(Mutex::default).lock().unwrap_or_else(PoisonError::into_inner);
    let libraries = loaded();
    if done.is_empty() {
        for Redirect { name, real, .. } in redirects {
            real.store(resolve(name, &libraries[0]), Ordering::Release);
        }
    }
    for library in &libraries {
        if !done.contains(&library.base) && library.pin() {
            // SAFETY: it is loaded in full, and stays so.
            unsafe { library.redirect(redirects)? };
            done.insert(library.base);
        }
    }
    Ok(())
}

/// The program is first.
fn loaded() -> Vec<Library> {
    unsafe extern "C" fn add(info: *mut dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the loader describes a library that it holds in place, and `all` is given below.
        unsafe {
            let info = &*info;
            (*all.cast::<Vec<Library>>()).push(Library {
                name: CStr::from_ptr(info.dlpi_name).into(),
                base: info.dlpi_addr as usize,
                segments: slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()).to_vec(),
            });
        }
        0
    }
    let mut all = Vec::<Library>::new();
    // SAFETY: `add` takes `all` for what it is.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut all).cast()) };
    all
}

/// The function that the loader would bind, which may be a preloaded library's. Zero if none.
fn resolve(name: &CStr, program: &Library) -> usize {
    // SAFETY: the names are C strings, and the handles are the loader's own.
    let find = |handle| unsafe {
        match libc::dlsym(handle, name.as_ptr()) as usize {
            0 => libc::dlvsym(handle, name.as_ptr(), OLDEST_GLIBC.as_ptr()) as usize,
            address => address,
        }
    };
    match find(libc::RTLD_DEFAULT) {
        // That is a stub, which jumps through an import that is about to point at the hook.
        address if program.segment(libc::PT_LOAD, address).is_some() => find(libc::RTLD_NEXT),
        address => address,
    }
}

impl Library {
    fn segment(&self, kind: u32, address: usize) -> Option<&Elf64_Phdr> {
        let offset = address.checked_sub(self.base)? as u64;
        let holds = |it: &&Elf64_Phdr| (it.p_vaddr..it.p_vaddr + it.p_memsz).contains(&offset);
        self.segments.iter().filter(|segment| segment.p_type == kind).find(holds)
    }

    /// Waits for another thread to finish loading it, and keeps it from being unloaded.
    fn pin(&self) -> bool {
        let name = if self.name.is_empty() { ptr::null() } else { self.name.as_ptr() };
        // SAFETY: with `RTLD_NOLOAD` it runs none of the library's code.
        !unsafe { libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_null()
    }

    /// # Safety
    ///
    /// The library must be loaded in full, and stay so.
    unsafe fn redirect(&self, redirects: &[Redirect]) -> io::Result<()> {
        let Some(dynamic) = self.segments.iter().find(|it| it.p_type == libc::PT_DYNAMIC) else {
            return Ok(());
        };
        let start = (self.base + dynamic.p_vaddr as usize) as *const [usize; 2];
        // SAFETY: the segment is mapped, and is pairs of a tag and a value.
        let entries = unsafe { slice::from_raw_parts(start, dynamic.p_memsz as usize / 16) };
        let value = |tag| entries.iter().take_while(|it| it[0] != 0).find(|it| it[0] == tag);
        let value = |tag| value(tag).map(|entry| entry[1]);
        // The loader has added the base to these, unless the segment is read-only.
        let address = |tag| value(tag).map(|at| if at < self.base { at + self.base } else { at });
        let (Some(names), Some(symbols)) = (address(DT_STRTAB), address(DT_SYMTAB)) else {
            return Ok(());
        };
        let table = |start, bytes| match address(start).zip(value(bytes)) {
            // SAFETY: the library says that its relocations are there.
            Some((start, bytes)) => unsafe {
                slice::from_raw_parts(start as *const Relocation, bytes / size_of::<Relocation>())
            },
            None => &[],
        };
        // Most are relative, have no symbol, and come first.
        let data = table(DT_RELA, DT_RELASZ).iter().skip(value(DT_RELACOUNT).unwrap_or(0));
        for relocation in data.chain(table(DT_JMPREL, DT_PLTRELSZ)) {
            if !ADDRESS_KINDS.contains(&(relocation.info as u32)) || relocation.addend != 0 {
                continue;
            }
            // SAFETY: the relocation gives the number of a symbol.
            let symbol =
                unsafe { &*(symbols as *const Elf64_Sym).add((relocation.info >> 32) as _) };
            if symbol.st_shndx != 0 {
                continue;
            }
            // SAFETY: the symbol gives the offset of its name.
            let name =
                unsafe { CStr::from_ptr((names + symbol.st_name as usize) as *const c_char) };
            let exists = |it: &&Redirect| it.real.load(Ordering::Relaxed) != 0;
            if let Some(redirect) = redirects.iter().find(|it| it.name == name).filter(exists) {
                // SAFETY: the word holds the address of a function that the hook behaves as.
                unsafe { self.write(self.base + relocation.offset, redirect.hook)? };
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `address` must be that of a word in the library which may hold `value`.
    unsafe fn write(&self, address: usize, value: usize) -> io::Result<()> {
        let is_data = |segment: &Elf64_Phdr| segment.p_flags & libc::PF_W != 0;
        if !self.segment(libc::PT_LOAD, address).is_some_and(is_data) || !address.is_multiple_of(8)
        {
            return Ok(());
        }
        let page_bytes = rustix::param::page_size();
        let page = address / page_bytes * page_bytes;
        // The loader seals the whole pages of this segment once it has filled them.
        let is_sealed = self.segment(libc::PT_GNU_RELRO, address).is_some_and(|segment| {
            page + page_bytes <= self.base + (segment.p_vaddr + segment.p_memsz) as usize
        });
        // SAFETY: the page is data, stays readable, and ends up as it was.
        let protect = |access| match unsafe { libc::mprotect(page as _, page_bytes, access) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        };
        if is_sealed {
            protect(libc::PROT_READ | libc::PROT_WRITE)?;
        }
        // SAFETY: it is aligned and writable, and another thread finds one function or the other.
        unsafe { AtomicUsize::from_ptr(address as _) }.store(value, Ordering::Release);
        if is_sealed { protect(libc::PROT_READ) } else { Ok(()) }
    }
}
