//! Several agents and standby coordinators.
