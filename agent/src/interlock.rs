//! Keeps restarts and lantern's own write-backs apart.

use std::sync::Arc;
use std::time::Duration;

use lantern_base::stop::{Halt, Stop};
use parking_lot::Mutex;

#[derive(Debug, Clone, Default)]
pub struct Interlock(Arc<Mutex<Holders>>);

#[derive(Debug, Default)]
struct Holders {
    writers: Vec<String>,
    restarts: usize,
}

/// Gives its place up when dropped.
#[derive(Debug)]
pub struct Hold {
    interlock: Interlock,
    writer: Option<String>,
}

impl Interlock {
    /// Waits until no restart is under way, and then keeps restarts waiting.
    pub fn write(&self, job: &str, stop: &Stop) -> Result<Hold, Halt> {
        loop {
            let mut holders = self.0.lock();
            if holders.restarts == 0 {
                holders.writers.push(job.to_owned());
                return Ok(Hold { interlock: self.clone(), writer: Some(job.to_owned()) });
            }
            drop(holders);
            stop.sleep(Duration::from_millis(20))?;
        }
    }

    /// Keeps new write-backs waiting. Unless forced, it fails with the name of one that is running.
    pub fn restart(&self, force: bool) -> Result<Hold, String> {
        let mut holders = self.0.lock();
        match holders.writers.first() {
            Some(job) if !force => Err(job.clone()),
            _ => {
                holders.restarts += 1;
                Ok(Hold { interlock: self.clone(), writer: None })
            }
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut holders = self.interlock.0.lock();
        match holders.writers.iter().position(|job| Some(job) == self.writer.as_ref()) {
            Some(index) => drop(holders.writers.remove(index)),
            None => holders.restarts -= 1,
        }
    }
}
