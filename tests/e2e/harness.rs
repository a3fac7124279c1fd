//! Other tests mean nothing unless these fixtures are what they claim to be.

use manyhands_tests::SampleRepo;

#[test]
fn the_sample_test_fails_until_the_fault_is_fixed() {
    let repo = SampleRepo::create();
    assert!(!repo.test_passes("main"));

    let fixed = repo.file("main", SampleRepo::FAULTY_FILE).replace(SampleRepo::FAULT, SampleRepo::FIX);
    repo.push_files("Fix add", &[(SampleRepo::FAULTY_FILE, fixed)]);
    assert!(repo.test_passes("main"));
}
