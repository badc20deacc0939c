//! The program's completion signals.
//!
//! A copy's times are read from the program's own signal, before that is set up for its next use.
//! That leaves the copy as it was, which a signal of ours would not: only the host could pass its
//! end on. Where ours does stand in, the program gets its times when it asks for its own signal's.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use gpuprof_bindings::rocm::hsa::{Function, HSA_STATUS_ERROR, HSA_STATUS_SUCCESS};

use super::completions::{self, Pending, Times, value_of};
use super::runtime;
use crate::core::fork::PerProcess;
use crate::core::thread::Thread;
use crate::core::thunk::Word;
use crate::core::{Map, lock};

enum Answer {
    Awaited(Pending),
    Known { times: Times, is_kernel: bool },
}

/// Both by the program's signal.
#[derive(Default)]
struct Signals {
    answers: Map<Word, Answer>,
    borrowed: Map<Word, Pending>,
}

static SIGNALS: PerProcess<Mutex<Signals>> = PerProcess::new();
static ANY_BORROWED: AtomicBool = AtomicBool::new(false);

fn with<R>(thread: &Thread, work: impl FnOnce(&mut Signals) -> R) -> R {
    let mut signals = lock(SIGNALS.get(thread.process));
    let result = work(&mut signals);
    ANY_BORROWED.store(!signals.borrowed.is_empty(), Release);
    result
}

pub fn are_free(thread: &Thread) -> bool {
    SIGNALS.get(thread.process).try_lock().is_ok()
}

fn finish(thread: &Thread, copy: Pending) {
    completions::stamp(thread);
    copy.record(thread, copy.has_ended().then(|| copy.times()).flatten());
}

#[inline(never)]
fn collect_one(thread: &Thread, signal: Word) {
    with(thread, |signals| {
        if signals.borrowed.get(&signal).is_some_and(Pending::has_ended) {
            signals.borrowed.remove(&signal).into_iter().for_each(|copy| finish(thread, copy));
        }
    });
}

/// Watches the program's signal for a copy that is about to be submitted, unless other work shares it.
///
/// # Safety
/// The signal is live.
pub unsafe fn borrow(thread: &Thread, copy: Pending) -> bool {
    with(thread, |signals| {
        // SAFETY: the caller's promise.
        let is_alone = unsafe { value_of(copy.signal) }.load(Relaxed) == 1
            && !signals.borrowed.contains_key(&copy.signal);
        if is_alone {
            signals.answers.remove(&copy.signal);
            signals.borrowed.insert(copy.signal, copy);
        }
        is_alone
    })
}

/// For a copy that the runtime has refused.
pub fn give_back(thread: &Thread, signal: Word) {
    with(thread, |signals| signals.borrowed.remove(&signal));
}

#[inline(always)]
pub fn before_change(thread: &Thread, signal: Word) {
    if ANY_BORROWED.load(Acquire) {
        collect_one(thread, signal);
    }
}

/// Call it before a signal is destroyed, or given to work that will stamp it.
pub fn forget(thread: &Thread, signal: Word) {
    with(thread, |signals| {
        signals.answers.remove(&signal);
        signals.borrowed.remove(&signal).into_iter().for_each(|copy| finish(thread, copy));
    });
}

/// Records the copies that have ended, and returns whether others are left.
pub fn collect(thread: &Thread) -> bool {
    ANY_BORROWED.load(Acquire)
        && with(thread, |signals| {
            signals
                .borrowed
                .extract_if(|_, copy| copy.has_ended())
                .for_each(|(_, copy)| finish(thread, copy));
            !signals.borrowed.is_empty()
        })
}

pub fn forget_all(thread: &Thread) {
    collect(thread);
    with(thread, std::mem::take);
}

/// Takes signals of ours that are idle.
pub fn destroy(ours: Vec<Word>) {
    for signal in ours {
        // SAFETY: it takes only a signal.
        unsafe { runtime::call(Function::hsa_signal_destroy, [signal]) };
    }
}

pub fn stand_in(thread: &Thread, work: Pending) {
    with(thread, |signals| signals.answers.insert(work.theirs, Answer::Awaited(work)));
}

/// Call it before our signal is used again.
pub fn stood_in(thread: &Thread, work: Pending, times: Option<Times>) {
    with(thread, |signals| {
        if matches!(signals.answers.get(&work.theirs), Some(Answer::Awaited(awaited)) if awaited.signal == work.signal)
        {
            signals.answers.remove(&work.theirs);
            signals.answers.extend(times.map(|times| {
                (work.theirs, Answer::Known { times, is_kernel: work.kernel_on.is_some() })
            }));
        }
    });
}

/// Amends the runtime's answer to a question for a signal's times, and returns the status.
///
/// # Safety
/// `place` is where the call stores them.
pub unsafe fn answer(
    thread: &Thread,
    signal: Word,
    of_kernel: bool,
    place: Word,
    status: Word,
) -> Word {
    let times = with(thread, |signals| match signals.answers.get(&signal)? {
        // The signal may since have served work of the other kind that we did not see.
        Answer::Known { times, is_kernel } => (*is_kernel == of_kernel).then_some(*times),
        Answer::Awaited(work) => work.has_ended().then(|| work.times())?,
    });
    match (times, status.i32()) {
        // That is the error for a signal which has had no copy.
        (Some(times), HSA_STATUS_SUCCESS | HSA_STATUS_ERROR) => {
            // SAFETY: the caller's promise.
            unsafe { place.write(times) };
            HSA_STATUS_SUCCESS.into()
        }
        _ => status,
    }
}
