// The server renders every page. This sends forms to the API, and fetches a page again when the event stream says
// that it is out of date.

const page = document.body.dataset;
const SHORTEST_GAP_MS = 300;
const RECONNECT_MS = 3000;

/**
 * @param {string} path
 * @returns {URL} The path in the space of this page, whatever other tabs show.
 */
function inSpace(path) {
  const url = new URL(path, location.origin);
  if (page.space) url.searchParams.set("space", page.space);
  return url;
}

/** @param {ParentNode} root */
function tellTimes(root) {
  const words = new Intl.RelativeTimeFormat("en", { style: "short" });
  for (const time of root.querySelectorAll("time")) {
    const then = new Date(time.dateTime);
    const minutes = Math.trunc((then.getTime() - Date.now()) / 60_000);
    const size = Math.abs(minutes);
    time.title = then.toLocaleString();
    if (size < 1) time.textContent = "just now";
    else if (size < 90) time.textContent = words.format(minutes, "minute");
    else if (size < 36 * 60) time.textContent = words.format(Math.round(minutes / 60), "hour");
    else if (size < 14 * 1440) time.textContent = words.format(Math.round(minutes / 1440), "day");
    else time.textContent = then.toLocaleDateString(undefined, { dateStyle: "medium" });
  }
}

/**
 * @param {Node} node
 * @returns {string} Nodes with the same key stand for the same thing. A form never becomes one for something else.
 */
function keyOf(node) {
  return node instanceof Element ? `${node.nodeName}#${node.id} ${node.getAttribute("data-api")}` : node.nodeName;
}

/**
 * Makes `old` look like `fresh` and leaves the rest alone, so that focus, typed text and open folds survive.
 * @param {Node} old
 * @param {Node} fresh
 */
function morph(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep") || old.matches("form:has(> [role=alert]), form[aria-busy]")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const unused = Map.groupBy([...old.childNodes], keyOf);
  const pairs = [...fresh.childNodes].map((child) => ({ child, twin: unused.get(keyOf(child))?.shift() }));
  for (const gone of [...unused.values()].flat()) gone.remove();
  let next = old.firstChild;
  for (const { child, twin } of pairs) {
    // Moving a node would take its focus, so text gives way to elements.
    while (twin && next && next !== twin && !(next instanceof Element)) next = next.nextSibling;
    if (twin && twin === next) next = twin.nextSibling;
    else old.insertBefore(twin ?? child, next);
    if (twin) morph(twin, child);
  }
}

let isStale = false;
let isFetching = false;

/** One fetch at a time, however often it is called. */
async function refresh() {
  isStale = true;
  if (isFetching) return;
  isFetching = true;
  while (isStale) {
    isStale = false;
    await fetchPage().catch(() => showOffline(true));
    await new Promise((resolve) => setTimeout(resolve, SHORTEST_GAP_MS));
  }
  isFetching = false;
}

async function fetchPage() {
  const response = await fetch(location.href);
  if (response.redirected) return location.assign(response.url);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const [old, main] = [document.getElementById("main"), fresh.getElementById("main")];
  showOffline(!main);
  if (!old || !main) return;
  const root = document.documentElement;
  const isAtEnd = root.scrollTop > 0 && root.scrollTop + root.clientHeight > root.scrollHeight - 40;
  tellTimes(main);
  morph(old, main);
  document.title = fresh.title;
  page.csrf = fresh.body.dataset.csrf;
  if (isAtEnd && page.ticket) root.scrollTop = root.scrollHeight;
}

/** @param {boolean} isOffline */
function showOffline(isOffline) {
  document.getElementById("offline")?.toggleAttribute("hidden", !isOffline);
}

/** @type {EventSource | undefined} */
let stream;

/** A hidden tab holds no stream, so it costs the brain nothing. */
function listen() {
  stream?.close();
  if (document.hidden || !page.topics) return;
  const wanted = page.topics.split(" ");
  const own = new EventSource(inSpace(page.ticket ? `/api/events?ticket=${page.ticket}` : "/api/events"));
  own.addEventListener("change", (event) => {
    /** @type {{topics: string[]}} */
    const { topics } = JSON.parse(event.data);
    if (topics.some((topic) => wanted.includes(topic))) refresh();
  });
  own.addEventListener("error", () => {
    refresh();
    // A browser tries again by itself after a lost connection, but not after a proxy's error page.
    if (own.readyState === EventSource.CLOSED) setTimeout(() => own === stream && listen(), RECONNECT_MS);
  });
  stream = own;
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} submitter
 * @returns {Record<string, unknown>} An optional field that is empty is left out.
 */
function fieldsOf(form, submitter) {
  /** @type {Record<string, unknown>} */
  const fields = {};
  for (const element of form.querySelectorAll("[name]")) {
    const field = /** @type {HTMLInputElement} */ (element);
    if (field.type === "submit" && field !== submitter) continue;
    if (field.type === "checkbox") fields[field.name] = field.checked;
    else if (field.type === "number") fields[field.name] = field.valueAsNumber;
    else if ("json" in field.dataset) fields[field.name] = JSON.parse(field.value);
    else if (field.value || field.type === "textarea") fields[field.name] = field.value;
  }
  return fields;
}

/** @param {string} text */
function toast(text) {
  const output = document.getElementById("toast");
  if (!output) return;
  Object.assign(output, { hidden: false, textContent: text });
  setTimeout(() => output.toggleAttribute("hidden", true), 2000);
}

/**
 * The form, or over it the button, says what happens: `data-api` is the method and path, and `data-confirm` a question
 * to ask first. Afterwards `data-into` names the element that shows the answer or its `data-field`, or `data-then` is
 * where to go, with `{fields}` of the answer. Otherwise the page is fetched again, and `data-done` is said.
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} submitter
 */
async function send(form, submitter) {
  const plan = { ...form.dataset, ...submitter?.dataset };
  if (form.ariaBusy || (plan.confirm && !confirm(plan.confirm))) return;
  const [method, path = ""] = (plan.api ?? "").split(" ");
  const target = plan.into ? document.getElementById(plan.into) : null;
  form.querySelector("[role=alert]")?.remove();
  target?.replaceChildren();
  form.ariaBusy = "true";
  try {
    const headers = { "content-type": "application/json", "x-csrf-token": page.csrf ?? "" };
    const response = await fetch(inSpace(path), { method, headers, body: JSON.stringify(fieldsOf(form, submitter)) });
    const isJson = response.headers.get("content-type") === "application/json";
    const answer = await (isJson ? response.json() : response.text());
    if (!response.ok) throw new Error(answer.error ?? `The brain answered ${response.status}. Reload the page.`);
    if (target && plan.field) target.textContent = answer[plan.field];
    else if (target) target.innerHTML = answer;
    else if (plan.then) location.assign(plan.then.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(answer[name])));
    else {
      form.reset();
      // The next message must not pass for this one again, even if it is sent before the page is fetched.
      const key = form.elements.namedItem("key");
      if (key instanceof HTMLInputElement) key.value += "+";
      if (plan.done) toast(plan.done);
      refresh();
    }
  } catch (error) {
    const why =
      error instanceof Error && !(error instanceof TypeError) ? error.message : "The brain cannot be reached.";
    const alert = Object.assign(document.createElement("p"), { className: "error", role: "alert", textContent: why });
    form.append(alert);
    alert.scrollIntoView({ block: "nearest" });
  } finally {
    form.ariaBusy = null;
  }
}

function offerSignInLink() {
  const form = document.getElementById("use-link");
  const code = form?.querySelector("input");
  if (!(form instanceof HTMLFormElement) || !code || !location.hash) return;
  code.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
  form.hidden = false;
  if ("atOnce" in form.dataset) send(form, null);
}

document.addEventListener("submit", (event) => {
  if (!(event.target instanceof HTMLFormElement) || !event.target.dataset.api) return;
  event.preventDefault();
  send(event.target, event.submitter);
});

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (key === "Enter" && (event.ctrlKey || event.metaKey) && target instanceof HTMLTextAreaElement) {
    if (target.form?.matches(".composer")) target.form.requestSubmit();
  } else if (key === "/" && target instanceof Element && !target.matches("input, textarea, select")) {
    event.preventDefault();
    /** @type {HTMLInputElement | null} */ (document.querySelector(".find input"))?.select();
  }
});

document.addEventListener("visibilitychange", listen);
addEventListener("hashchange", offerSignInLink);
setInterval(() => tellTimes(document), 30_000);
tellTimes(document);
offerSignInLink();
listen();
