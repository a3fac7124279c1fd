//! Budgets per ticket, per person and day, and per day.
//!
//! A session reserves an allowance for several calls at once, so that a step does not lock ledgers that all share.
//! It gives back the rest when it stops running.

use crate::{
    error::Result,
    money::Amount,
    policy::Policy,
    space::Tx,
    states::ParkedFor,
    store::{ledgers, tickets::Ticket},
};

#[derive(Debug, PartialEq)]
pub struct Limits {
    pub ticket: Amount,
    pub person_per_day: Amount,
    pub day: Amount,
}

pub fn limits(policy: &Policy) -> Limits {
    let amount =
        |million_tokens: i64, money: i64| Amount { tokens: million_tokens, micros: money }.map(|n| n * 1_000_000);
    Limits {
        ticket: policy.budgets.ticket.or(amount(20, 25)),
        person_per_day: policy.budgets.person_per_day.or(amount(100, 100)),
        day: policy.budgets.day.or(amount(300, 300)),
    }
}

pub struct Allowance {
    pub scopes: Vec<String>,
    pub amount: Amount,
}

pub struct Exhausted {
    pub budget: ParkedFor,
    /// Such as "Today's budget of 5 tokens is used up".
    pub what: String,
    /// The same for as long as nobody has raised that budget.
    pub key: String,
}

/// The ledgers of today, in UTC: the space's, and then the person's.
pub fn daily_scopes(tx: &Tx, person: Option<&str>) -> Vec<String> {
    let day = tx.now.date_naive();
    [Some(day.to_string()), person.map(|person| format!("{day} {person}"))].into_iter().flatten().collect()
}

/// Reserves at least `needed`, and up to `calls` times as much where that leaves plenty for others.
pub async fn reserve(
    tx: &mut Tx,
    ticket: Option<&Ticket>,
    needed: Amount,
    calls: i64,
) -> Result<Result<Allowance, Exhausted>> {
    let (space, limits) = (tx.space, limits(&tx.policy));
    let person = ticket.and_then(|ticket| ticket.mandate.person.as_deref());
    let mut scopes = daily_scopes(tx, person);
    let mut budgets = vec![(ParkedFor::DailyBudget, "Today's budget".to_owned(), limits.day)];
    budgets.extend(
        person.map(|name| (ParkedFor::DailyBudget, format!("Today's budget for {name}"), limits.person_per_day)),
    );
    if let Some(ticket) = ticket {
        scopes.push(ticket.id.to_string());
        budgets.push((ParkedFor::TicketBudget, "Its budget".into(), ticket.mandate.budget));
    }
    let mut amount = needed.map(|n| n.saturating_mul(calls));
    for ((ledger, scope), (budget, name, limit)) in
        ledgers::get(tx, space, &scopes).await?.iter().zip(&scopes).zip(budgets)
    {
        let limit = limit.map(|n| n.saturating_mul(i64::from(ledger.raises) + 1));
        let room = limit - ledger.used;
        if !room.covers(needed) {
            ledgers::mark_exhausted(tx, space, scope).await?;
            let size = if room.tokens < needed.tokens {
                format!("{} tokens", limit.tokens)
            } else {
                format!("{:.2} in money", limit.money())
            };
            let (what, key) = (format!("{name} ({size}) is used up"), format!("budget {scope} {size}"));
            return Ok(Err(Exhausted { budget, what, key }));
        }
        // What sessions hold in advance must not use up a budget: a ticket has a few of them, a day thousands.
        let sharers = if budget == ParkedFor::TicketBudget { 8 } else { 1000 };
        amount = amount.zip(room.map(|n| n / sharers), i64::min).zip(needed, i64::max);
    }
    ledgers::add(tx, space, &scopes, amount).await?;
    Ok(Ok(Allowance { scopes, amount }))
}

/// A negative `rest` is what calls cost beyond their reservation.
pub async fn give_back(tx: &mut Tx, scopes: &[String], rest: Amount) -> Result<()> {
    let space = tx.space;
    Ok(ledgers::add(tx, space, scopes, -rest).await?)
}
