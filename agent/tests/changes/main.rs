//! Flags, installs, restarts, backups and undo, on real files, processes and a real journal.

mod backups;
mod flags;
mod health;
mod holds;
mod installs;
mod kills;
mod machine;
mod races;
mod restarts;
mod several;
mod superseding;
mod symlinks;
mod timers;
mod undo;
mod upgrade;
