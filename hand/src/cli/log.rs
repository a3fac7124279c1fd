//! `hand log`

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Write},
};

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::{
    audit::{self, Entry, Kind},
    home::Home,
    workspace::Record,
};

#[derive(clap::Args)]
pub struct Args {
    /// Only this ticket's entries, such as tkt_12
    ticket: Option<String>,
    /// Only entries of this kind. Repeat it for more
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    kind: Vec<Kind>,
    /// Only the latest entries
    #[arg(long, short = 'n', value_name = "COUNT")]
    last: Option<usize>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(home: Home, args: Args) -> Result<()> {
    match print(&home, &args) {
        // Whatever reads it, such as `head`, has had enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed.context("cannot show the log"),
    }
}

fn print(home: &Home, args: &Args) -> io::Result<()> {
    let ticket =
        args.ticket.as_ref().map(|it| Record::number_in(it).map_or(it.clone(), |number| format!("tkt_{number}")));
    let is_wanted = |entry: &Entry| {
        ticket.as_ref().is_none_or(|it| *it == entry.ticket)
            && (args.kind.is_empty() || args.kind.contains(&entry.kind))
    };
    let (mut out, mut latest) = (BufWriter::new(io::stdout()), VecDeque::new());
    for day in audit::days(home) {
        for (line, number) in BufReader::new(File::open(&day)?).split(b'\n').zip(1..) {
            match serde_json::from_slice(&line?) {
                Ok(entry) if is_wanted(&entry) => latest.push_back(entry),
                Ok(_) => {}
                Err(_) => eprintln!("hand: line {number} of {} is damaged", day.display()),
            }
            match args.last {
                Some(most) => drop(latest.drain(..latest.len().saturating_sub(most))),
                None => latest.drain(..).try_for_each(|entry| show(&mut out, &entry, args.json))?,
            }
        }
    }
    latest.iter().try_for_each(|entry| show(&mut out, entry, args.json))?;
    out.flush()
}

fn show(out: &mut impl Write, entry: &Entry, as_json: bool) -> io::Result<()> {
    if as_json {
        return writeln!(out, "{}", super::printable_json(&serde_json::to_string(entry)?));
    }
    let Entry { time, repo, ticket, kind, text } = entry;
    let kind = kind.to_possible_value().expect("no kind is hidden");
    // Further lines are indented, so that none can pass for an entry.
    let text = super::printable(text).replace('\n', "\n    ");
    writeln!(out, "{}  {ticket}  {repo}  {:<7}  {text}", time.format("%FT%TZ"), kind.get_name())
}
