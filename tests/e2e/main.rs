//! The end-to-end tests, one module for each topic. They are one binary so that they link once and share a Postgres.

mod hand;
mod harness;
mod models;
