//! The hand alone, with a fake brain that speaks the real protocol.

mod commands;
mod delivery;
mod files;
mod journal;
mod link;
mod policy;
mod sandbox;
