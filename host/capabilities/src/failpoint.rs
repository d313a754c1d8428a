//! Lets a test end the process at an exact step: `WEIR_FAILPOINT=decided:2` kills it the second
//! time that it passes `decided`, and `decided:2:stop` freezes it there until SIGCONT.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

struct Failpoint {
    step: String,
    pass: u64,
    signal: i32,
}

static ARMED: LazyLock<Option<Failpoint>> = LazyLock::new(|| {
    let setting = std::env::var("WEIR_FAILPOINT").ok()?;
    let mut parts = setting.split(':');
    let step = parts.next()?.to_owned();
    let pass = parts.next()?.parse().ok()?;
    Some(Failpoint { step, pass, signal: if parts.next() == Some("stop") { libc::SIGSTOP } else { libc::SIGKILL } })
});

#[allow(unsafe_code)]
pub fn pass(step: &str) {
    static PASSES: AtomicU64 = AtomicU64::new(0);
    if let Some(armed) = ARMED.as_ref().filter(|armed| armed.step == step)
        && PASSES.fetch_add(1, Ordering::SeqCst) + 1 == armed.pass
    {
        // SAFETY: raising a signal touches no memory.
        unsafe { libc::raise(armed.signal) };
    }
}
