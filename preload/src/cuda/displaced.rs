//! Undoes the binding of a library's own variables to our exported functions of the same names.

use std::ffi::{CStr, c_void};
use std::ops::Range;

use crate::core::Map;
use crate::core::symbols::{Library, make_writable};
use crate::core::thunk::Word;

/// If the library at `caller` has a variable called `name`, points its references to `exports` at
/// its own variables.
pub fn restore_variables<'a>(
    caller: usize,
    name: &CStr,
    exports: impl Iterator<Item = &'a str>,
) -> Option<()> {
    let library = Library::containing(caller)?;
    let segments = writable_segments(library.find(name)?);
    let is_variable = |address: &usize| segments.iter().any(|(memory, _)| memory.contains(address));
    library.find(name).filter(is_variable)?;
    let ours = Library::containing(writable_segments as *const () as usize)?;
    let own: Map<usize, usize> = exports
        .filter_map(|name| ours.find_str(name).zip(library.find_str(name).filter(is_variable)))
        .collect();
    for (_, initialized) in &segments {
        let start = initialized.start.next_multiple_of(size_of::<usize>());
        for place in (start..initialized.end.saturating_sub(size_of::<usize>() - 1))
            .step_by(size_of::<usize>())
            .map(Word)
        {
            // SAFETY: the word is in the library's data, and only the linker puts our address there.
            unsafe {
                if let Some(&variable) = own.get(&place.read()?) {
                    make_writable(place.0..place.0 + 1).then(|| place.write(variable))?;
                }
            }
        }
    }
    Some(())
}

/// The data segments of the library that has data at `address`: all of each, and its part from the file.
fn writable_segments(address: usize) -> Vec<(Range<usize>, Range<usize>)> {
    type Search = (usize, Vec<(Range<usize>, Range<usize>)>);

    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        search: *mut c_void,
    ) -> i32 {
        // SAFETY: the linker passes a library's description, and our search.
        let (info, (address, found)) = unsafe { (&*info, &mut *search.cast::<Search>()) };
        // SAFETY: the description lists that many headers.
        let headers = unsafe {
            Word(info.dlpi_phdr as usize).slice::<libc::Elf64_Phdr>(info.dlpi_phnum.into())
        };
        let data = headers.iter().filter(|header| {
            header.p_type == libc::PT_LOAD
                && header.p_flags & (libc::PF_W | libc::PF_X) == libc::PF_W
        });
        let span = |header: &libc::Elf64_Phdr, bytes| {
            (info.dlpi_addr + header.p_vaddr) as usize
                ..(info.dlpi_addr + header.p_vaddr + bytes) as usize
        };
        *found = data
            .map(|header| (span(header, header.p_memsz), span(header, header.p_filesz)))
            .collect();
        let holds_address = found.iter().any(|(memory, _)| memory.contains(address));
        if !holds_address {
            found.clear();
        }
        holds_address.into()
    }
    let mut search: Search = (address, Vec::new());
    // SAFETY: the callback takes the search for what it is.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}
