exports.isNewer = require("semver").gt;
