//! The version of the database's schema, and bringing it up to date.

use anyhow::{Context, anyhow, bail, ensure};
use sqlx::{
    Connection,
    migrate::{AppliedMigration, Migrate, MigrateError, Migrator},
};

use super::{Conn, Db};

impl Db {
    pub(super) async fn migrated(self) -> anyhow::Result<Self> {
        migrate(&mut *self.conn().await?).await?;
        Ok(self)
    }

    pub async fn set_up_if_empty(&self) -> anyhow::Result<()> {
        let mut conn = self.conn().await?;
        if applied_migrations(&mut conn).await?.is_empty() {
            migrate(&mut conn).await?;
        }
        Ok(())
    }

    /// Fails unless the schema is the one that this program's statements were written for.
    pub async fn require_schema(&self) -> anyhow::Result<()> {
        let applied = applied_migrations(&mut *self.conn().await?).await?;
        ensure!(!applied.is_empty(), "the database has no schema yet: start `brain serve`, which makes it");
        let known = migrator();
        if let Some(unknown) = applied.iter().find(|it| !known.version_exists(it.version)) {
            return Err(written_by_a_newer_brain(unknown.version));
        }
        for ours in known.iter() {
            let version = ours.version;
            let Some(theirs) = applied.iter().find(|it| it.version == version) else {
                bail!(
                    "the database is behind this brain (it lacks schema {version}): use the `brain` that the replicas \
                     run, or upgrade them first"
                );
            };
            ensure!(
                theirs.checksum == ours.checksum,
                "the database's schema {version} differs from this brain's: use the `brain` that the replicas run"
            );
        }
        Ok(())
    }
}

fn migrator() -> Migrator {
    sqlx::migrate!()
}

fn written_by_a_newer_brain(version: i64) -> anyhow::Error {
    anyhow!("a newer brain wrote this database (schema {version}): upgrade this one")
}

async fn applied_migrations(conn: &mut Conn) -> anyhow::Result<Vec<AppliedMigration>> {
    const NO_SUCH_TABLE: &str = "42P01";
    match conn.list_applied_migrations("_sqlx_migrations").await {
        Err(MigrateError::Execute(sqlx::Error::Database(error))) if error.code().as_deref() == Some(NO_SUCH_TABLE) => {
            Ok(Vec::new())
        }
        listed => listed.context("cannot read the version of the database's schema"),
    }
}

/// In one transaction, because behind a pooler a session's lock would stay with whichever connection took it.
async fn migrate(conn: &mut Conn) -> anyhow::Result<()> {
    let mut tx = conn.begin().await?;
    let start = "SET LOCAL client_min_messages = warning; SET LOCAL idle_in_transaction_session_timeout = '30s';
                 SELECT pg_advisory_xact_lock(hashtext('manyhands migrations'))";
    sqlx::raw_sql(start).execute(&mut *tx).await?;
    match migrator().set_locking(false).run_direct(None, &mut *tx, false).await {
        Err(MigrateError::VersionMissing(version)) => return Err(written_by_a_newer_brain(version)),
        result => result.context("cannot migrate the database")?,
    }
    Ok(tx.commit().await?)
}
