//! Other tests mean nothing unless these fixtures are what they claim to be.

use manyhands_tests::{Database, SampleRepo};

#[test]
fn the_sample_test_fails_until_the_fault_is_fixed() {
    let repo = SampleRepo::create();
    assert!(!repo.test_passes("main"));

    let fixed = repo.file("main", SampleRepo::FAULTY_FILE).replace(SampleRepo::FAULT, SampleRepo::FIX);
    repo.push_files("Fix add", &[(SampleRepo::FAULTY_FILE, fixed)]);
    assert!(repo.test_passes("main"));
}

#[tokio::test]
async fn a_restored_database_lacks_what_came_after_its_dump() {
    let live = Database::create();
    live.execute("CREATE TABLE notes (n int); INSERT INTO notes VALUES (1)").await;
    let dump = live.dump();
    live.execute("INSERT INTO notes VALUES (2)").await;

    assert_eq!(live.number("SELECT count(*) FROM notes").await, 2);
    assert_eq!(Database::restored_from(&dump).number("SELECT count(*) FROM notes").await, 1);
}
