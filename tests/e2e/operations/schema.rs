//! An operator's `brain` may be of another version than the replicas, and must leave their schema alone.

use manyhands_tests::{Database, Output, World, model::Answer, run};

const MIGRATIONS: &str = "SELECT count(*) FROM _sqlx_migrations";

async fn start() -> World {
    World::builder().script(|_| Answer::text("Yes.")).start().await
}

async fn brain(world: &World, database: &Database, args: &[&str]) -> Output {
    run(world.server_command(args).env("DATABASE_URL", &database.url)).await
}

async fn assert_doctor_and_why_say(world: &World, database: &Database, words: &str) {
    let doctor = brain(world, database, &["doctor"]).await;
    assert!(doctor.code == Some(1) && doctor.stdout.contains(words), "{doctor:?}");
    assert!(!doctor.stdout.contains("Check that Postgres runs"), "{doctor:?}");
    brain(world, database, &["why", "tkt_1"]).await.fails_with(words);
}

#[tokio::test]
async fn commands_name_a_schema_that_is_behind_and_do_not_migrate_it() {
    let world = start().await;
    world.db.execute("DELETE FROM _sqlx_migrations WHERE version = (SELECT max(version) FROM _sqlx_migrations)").await;
    let before = world.db.number(MIGRATIONS).await;

    assert_doctor_and_why_say(&world, &world.db, "the database is behind this brain").await;
    brain(&world, &world.db, &["token", "list"]).await.fails_with("the database is behind this brain");

    assert_eq!(world.db.number(MIGRATIONS).await, before);
}

#[tokio::test]
async fn commands_name_a_schema_that_is_ahead() {
    let world = start().await;
    let later = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
                 VALUES (9999, 'later', true, '', 0)";
    world.db.execute(later).await;

    assert_doctor_and_why_say(&world, &world.db, "a newer brain wrote this database (schema 9999)").await;
    brain(&world, &world.db, &["token", "list"]).await.fails_with("a newer brain wrote this database");
}

#[tokio::test]
async fn only_token_sets_up_an_empty_database() {
    let (world, empty) = (start().await, Database::create());

    assert_doctor_and_why_say(&world, &empty, "the database has no schema yet").await;
    assert_eq!(empty.number("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").await, 0);

    brain(&world, &empty, &["token", "create", "ada", "--role", "operator"]).await.ok();
    assert_eq!(empty.number(MIGRATIONS).await, world.db.number(MIGRATIONS).await);
}
