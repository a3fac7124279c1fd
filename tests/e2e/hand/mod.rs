//! The hand alone, with a fake brain that speaks the real protocol.

mod approval;
mod attach;
mod caps;
mod cleanup;
mod commands;
mod delivery;
mod doctor;
mod files;
mod hostile;
mod journal;
mod link;
mod parts;
mod policy;
mod project;
mod remotes;
mod sandbox;
mod service;
mod toolchains;
