// The answers: those that the server has saved, those on their way there, and tags that are not confirmed yet.
// An answer is a label, SKIPPED, or null while there is none.

export const SKIPPED = "";
const POLL_MILLISECONDS = 2000;
// The server may share a core with the browser, so a key's effect is drawn first.
const SEND_AFTER_MILLISECONDS = 80;
const MOST_UNDONE = 200;
const NO_SERVER = "The server does not answer. If it was killed, give the same command again, and open the address that it prints.";

export async function request(route, body) {
  const sending = {method: "POST", headers: {"Content-Type": "application/json"}, body: JSON.stringify(body)};
  const response = await fetch(route, body ? sending : {}).catch(() => { throw new Error(NO_SERVER); });
  const reply = await response.json().catch(() => ({error: `The server failed with status ${response.status}.`}));
  if (reply.error) throw new Error(reply.error);
  return reply;
}

// A browser may refuse to store. Then only what the server has saved outlasts a reload.
function stored(area, name) {
  try {
    return JSON.parse(window[area].getItem(name));
  } catch {
    return null;
  }
}

function store(area, name, value) {
  try {
    if (value === undefined) window[area].removeItem(name);
    else window[area].setItem(name, JSON.stringify(value));
  } catch {}
}

// A Map by image, whose entries outlast the page. Each is stored alone, so that two tabs keep each other's.
class LastingMap extends Map {
  constructor(prefix, keys) {
    super();
    this.prefix = prefix;
    for (const key of keys) {
      const value = stored("localStorage", prefix + key);
      if (value !== null) super.set(key, value);
    }
  }

  put(key, value) {
    if (value === undefined) this.delete(key);
    else this.set(key, value);
    store("localStorage", this.prefix + key, value);
  }
}

export class Answers {
  // `changed` is called after each change, and `tell` with what a person should know.
  constructor(list, changed, tell) {
    const keys = list.images.map(image => image.key);
    this.changed = changed;
    this.tell = tell;
    this.outbox = new LastingMap(`unsent:${list.desk}:`, keys);
    this.drafts = new LastingMap(`draft:${list.desk}:`, keys);
    this.stepsName = `steps:${list.sitting}`;
    this.steps = stored("sessionStorage", this.stepsName) ?? [];
    this.revision = -1;
    // Why nothing can be saved just now.
    this.failure = "";
    this.isBusy = false;
    this.take(list);
    setInterval(() => this.exchange(), POLL_MILLISECONDS);
  }

  take(state) {
    if (!state.answers || state.revision < this.revision) return;
    this.revision = state.revision;
    this.saved = new Map(Object.entries(state.answers));
    this.classes = state.classes;
    this.classKeys = new Map(Object.entries(state.keys));
  }

  of(key) {
    return this.outbox.has(key) ? this.outbox.get(key).label : this.saved.get(key) ?? null;
  }

  isOpen(key) {
    return this.of(key) === null || this.drafts.has(key);
  }

  stateOf(key) {
    if (this.drafts.has(key)) return "draft";
    if (this.outbox.has(key)) return "saving";
    if (!this.saved.has(key)) return "open";
    return this.saved.get(key) === SKIPPED ? "skipped" : "saved";
  }

  // Each edit has a `key`, a `label`, and perhaps a `draft`. With `was`, it holds only if that is still the answer.
  write(edits) {
    for (const {key, label, draft, was = this.of(key)} of edits) {
      this.drafts.put(key, draft);
      if (label !== was) this.outbox.put(key, {label, was: this.outbox.has(key) ? this.outbox.get(key).was : was});
    }
    store("sessionStorage", this.stepsName, this.steps);
    this.changed();
    if (this.outbox.size) setTimeout(() => this.exchange(), SEND_AFTER_MILLISECONDS);
  }

  // Makes the edits as one step that `undo` takes back.
  edit(edits) {
    if (!edits.length) return;
    this.steps.push(edits.map(({key, label}) => ({key, label: this.of(key), draft: this.drafts.get(key), was: label})));
    this.steps = this.steps.slice(-MOST_UNDONE);
    this.write(edits);
  }

  // Returns the key of an image that the step was about.
  undo() {
    const step = this.steps.pop();
    if (step) this.write(step);
    return step?.[0].key;
  }

  async addClass(text) {
    const reply = await request("classes", {name: text});
    this.take(reply);
    this.changed();
    return reply.name;
  }

  async send() {
    const changes = Array.from(this.outbox, ([image, {label, was}]) => ({image, label, was}));
    const reply = await request("answers", {changes});
    this.take(reply);
    for (const {image, label} of changes) {
      const latest = this.outbox.get(image).label;
      const isSettled = latest === label || image in reply.refused;
      this.outbox.put(image, isSettled ? undefined : {label: latest, was: label});
    }
    const reasons = Object.values(reply.refused);
    if (reasons.length) this.tell(`${reasons.length} not saved. ${reasons[0]}`);
  }

  // Sends what waits, or else asks for what other tabs have saved. One request is under way at a time.
  async exchange() {
    if (this.isBusy || this.hasFinished) return;
    this.isBusy = true;
    try {
      if (!this.outbox.size) this.take(await request(`answers?revision=${this.revision}`));
      while (this.outbox.size) await this.send();
      this.failure = "";
    } catch (error) {
      this.failure = error.message;
    }
    this.isBusy = false;
    this.changed();
  }

  async finish() {
    const result = await request("finish", {});
    this.hasFinished = true;
    return result;
  }
}
