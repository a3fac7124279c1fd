const assert = require("node:assert");
const test = require("node:test");
const { isNewer } = require("./dist");

test("versions are compared as numbers", () => assert(isNewer("1.10.0", "1.9.0")));
