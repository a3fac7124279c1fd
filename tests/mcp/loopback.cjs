// The reference server listens on every interface. Loaded before it, this gives it a free port on loopback instead,
// and prints that port and the credential of each request.
const { Server } = require("node:http");

const listen = Server.prototype.listen;
Server.prototype.listen = function () {
  this.on("request", (request) => console.log(`authorization: ${request.headers.authorization}`));
  return listen.call(this, 0, "127.0.0.1", () => console.log(`listening on 127.0.0.1:${this.address().port}`));
};
