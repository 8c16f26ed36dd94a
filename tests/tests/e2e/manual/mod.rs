//! The manual, the command lines, and the commands that help with writing files and fitting in with other tools.

mod authoring;
mod check;
mod command_line;
mod coverage;
mod fitting_in;
mod pages;
mod walk_through;
