// The list of classes, with their keys and the search.

const MOST_MATCHES = 40;

const plain = text => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();

function option(text, id) {
  const button = Object.assign(document.createElement("button"), {id, title: text, tabIndex: -1});
  button.setAttribute("role", "option");
  button.append(Object.assign(document.createElement("span"), {textContent: text}), document.createElement("kbd"));
  return button;
}

export class Chooser {
  // `choose` gets a class, and `add` the text for a new one. `leave` takes the focus back.
  constructor({choose, add, leave}) {
    Object.assign(this, {choose, add, leave});
    this.input = document.querySelector("#search");
    this.list = document.querySelector("#classes");
    this.buttons = new Map();
    this.byKey = new Map();
    this.given = [];
    this.newButton = option("", "new-class");
    this.newButton.className = "new";
    this.newButton.onclick = () => this.addTyped();
    this.input.oninput = () => this.filter();
    this.input.onkeydown = event => this.press(event);
    this.input.onblur = () => { this.isAdding = false; };
  }

  // Adds those that are new, with the ones that have a key first.
  offer(classes, keys) {
    const fresh = classes.filter(name => !this.buttons.has(name));
    if (!fresh.length && this.list.children.length) return;
    for (const name of fresh.toSorted((a, b) => keys.has(b) - keys.has(a))) {
      const button = option(name, `class-${this.buttons.size}`);
      button.plainName = plain(name);
      button.onclick = () => this.finish(() => this.choose(name));
      button.lastChild.textContent = keys.get(name) ?? "";
      this.buttons.set(name, button);
      if (keys.has(name)) this.byKey.set(keys.get(name), name);
    }
    this.filter();
  }

  // Marks the classes of the image that is being looked at.
  mark(names) {
    for (const name of this.given) this.buttons.get(name)?.classList.remove("given");
    for (const name of names) this.buttons.get(name)?.classList.add("given");
    this.given = names;
  }

  matches(query) {
    const rank = ({plainName}) => (plainName === query ? 0 : plainName.startsWith(query) ? 1 : 2);
    const words = query.split(/\s+/);
    const found = [...this.buttons.values()].filter(({plainName}) => words.every(word => plainName.includes(word)));
    return found.sort((a, b) => rank(a) - rank(b)).slice(0, MOST_MATCHES);
  }

  filter() {
    const text = this.input.value.trim();
    const query = plain(text);
    const shown = query ? this.matches(query) : [...this.buttons.values()];
    const isKnown = shown[0]?.plainName === query;
    const noun = this.input.dataset.noun;
    this.newButton.firstChild.textContent = text ? `Add “${text}”` : `New ${noun}…`;
    this.newButton.lastChild.textContent = text ? "" : "n";
    this.list.replaceChildren(...shown, ...(isKnown ? [] : [this.newButton]));
    // A slip of the finger must not make a class, so a new one is the default only if it was asked for.
    const isNewMeant = (this.isAdding || !this.buttons.size) && !isKnown;
    this.highlight(text ? (isNewMeant ? this.newButton : shown[0]) : undefined);
  }

  highlight(button) {
    this.highlighted?.removeAttribute("aria-selected");
    this.highlighted = button;
    button?.setAttribute("aria-selected", "true");
    button?.scrollIntoView({block: "nearest"});
    this.input.setAttribute("aria-activedescendant", button?.id ?? "");
  }

  open(isAdding) {
    this.input.focus();
    this.isAdding = isAdding;
  }

  addTyped() {
    const text = this.input.value.trim();
    if (text) this.finish(() => this.add(text));
    else this.open(true);
  }

  finish(action) {
    const wasFiltered = this.input.value || this.highlighted;
    this.input.value = "";
    if (wasFiltered) this.filter();
    this.leave();
    action?.();
  }

  press(event) {
    if (event.isComposing) return;
    const options = [...this.list.children];
    const step = {ArrowDown: 1, ArrowUp: -1}[event.key];
    if (step) this.highlight(options.at((options.indexOf(this.highlighted) + step) % options.length));
    else if (event.key === "Enter") this.highlighted?.click();
    else if (event.key === "Escape") this.finish();
    else return;
    event.preventDefault();
    event.stopPropagation();
  }
}
