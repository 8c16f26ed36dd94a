//! Crashes, cut links and full disks.
