// digest: reads GitHub's OpenAPI description, and prints what its operations accept.
// check FILE: reads requests as JSON, and prints each way in which one departs from that.
const fs = require("fs");
const Ajv = require("ajv");

const input = JSON.parse(fs.readFileSync(0, "utf8"));

function resolved(node) {
  if (node === null || typeof node !== "object") return node;
  if (Array.isArray(node)) return node.map(resolved);
  if (node.$ref) return resolved(node.$ref.split("/").slice(1).reduce((part, key) => part[key], input));
  const isNoise = ([key, value]) =>
    (key === "description" && typeof value === "string") || (key === "nullable" && !node.type) || key.startsWith("example");
  return Object.fromEntries(Object.entries(node).filter((it) => !isNoise(it)).map(([key, it]) => [key, resolved(it)]));
}

function digest() {
  const paths = Object.entries(input.paths).filter(([path]) => /^\/(repos|app|user$)/.test(path));
  const operations = paths.flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, { parameters, requestBody }]) => ({
      method: method.toUpperCase(),
      path,
      parameters: resolved(parameters ?? []),
      body: resolved(requestBody?.content["application/json"]?.schema),
      needsBody: requestBody?.required,
    })),
  );
  // A literal segment wins over a parameter.
  operations.sort((a, b) => a.path.split("{").length - b.path.split("{").length);
  return JSON.stringify(operations);
}

function check(operations) {
  const options = { strict: false, validateFormats: false, validateSchema: false, meta: false };
  const [exact, fromText] = [new Ajv(options), new Ajv({ ...options, coerceTypes: true })];
  const problems = ({ method, path, query, body }) => {
    const pattern = (it) => new RegExp(`^${it.path.replace(/\{(\w+)\}/g, "(?<$1>[^/]+)")}$`);
    const operation = operations.find((it) => it.method === method && pattern(it).test(path));
    if (!operation) return ["there is no such operation"];
    const given = { ...pattern(operation).exec(path).groups, ...query };
    const found = Object.entries(given).flatMap(([name, value]) => {
      const parameter = operation.parameters.find((it) => it.name === name);
      if (!parameter) return [`it has no parameter ${name}`];
      return fromText.validate(parameter.schema, value) ? [] : [`${name}: ${fromText.errorsText()}`];
    });
    const missing = operation.parameters.filter((it) => it.required && !(it.name in given));
    found.push(...missing.map((it) => `${it.name} is missing`));
    if (body === null) return operation.needsBody ? [...found, "the body is missing"] : found;
    if (!operation.body) return [...found, "it takes no body"];
    found.push(...Object.keys(body).filter((it) => !(it in operation.body.properties)).map((it) => `no field ${it}`));
    return exact.validate(operation.body, body) ? found : [...found, exact.errorsText()];
  };
  return input.flatMap((it) => problems(it).map((problem) => `${it.method} ${it.path}: ${problem}`)).join("\n");
}

const [verb, file] = process.argv.slice(2);
console.log(verb === "digest" ? digest() : check(JSON.parse(fs.readFileSync(file, "utf8"))));
