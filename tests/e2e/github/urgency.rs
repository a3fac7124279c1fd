//! Which of the triggers that wait for GitHub are completed first.

use super::*;

#[tokio::test]
async fn a_mention_goes_before_older_events_that_would_take_every_turn() {
    let (github, world) = start(waiting()).await;
    // After this the brain knows its own name, and so tells a mention at intake.
    world.ticket_of(&github.open_issue("ada", "Hello", "@agent look around").send(&world).await).await;
    world.db.execute("ALTER TABLE arrivals ALTER retry_at SET DEFAULT clock() + interval '1 day'").await;
    for _ in 0..20 {
        github.open_issue("ada", "Put off", "@agent this waits for a retry").send(&world).await;
    }
    // Nothing is due until the clock is shifted, and then all of it at once.
    world.db.execute("ALTER TABLE arrivals ALTER retry_at SET DEFAULT clock() + interval '10 minutes'").await;
    for _ in 0..20 {
        github.open_issue("ada", "Chatter", "Nothing for the agent.").send(&world).await;
    }
    let mention = github.open_issue("ada", "add is wrong", "@agent fix this").send(&world).await;

    // None of the older ones can finish, so each keeps the turn that it is given.
    let mut lock = world.db.pool.begin().await.unwrap();
    let older = sqlx::query("SELECT FROM arrivals WHERE NOT is_urgent FOR UPDATE").fetch_all(&mut *lock).await;
    assert!(older.unwrap().len() >= 20);
    world.shift_clock("11 minutes").await;

    world.ticket_of(&mention).await;
    lock.rollback().await.unwrap();
}
