// What each key and button does, and what the page says. All text is set as text, never as markup.

import {Answers, request, SKIPPED} from "./answers.js";
import {Chooser} from "./chooser.js";
import {Grid, isShown} from "./grid.js";
import {Single} from "./single.js";

// A second Enter that comes this soon was meant for the screen before.
const GLANCE_MILLISECONDS = 250;
const ARROWS = {arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1]};

const $ = selector => document.querySelector(selector);

function say(selector, text) {
  if ($(selector).textContent !== text) $(selector).textContent = text;
}

function showProblem(text) {
  say("#problem", text);
  $("#problem").hidden = !text;
}

const list = await request("list").catch(error => {
  showProblem(error.message);
  throw error;
});
const images = list.images;
const hasTags = list.task === "multi";
const selected = new Set();
const answers = new Answers(list, paint, tell);
const grid = new Grid(images, {click: toggleSelected, open: image => setView(true, image), settled: paintConfirm});
const single = new Single(paintConfirm);
const chooser = new Chooser({choose: name => give(name, targets()), add: addClass, leave: focusWork});
let cursor = images.find(image => answers.isOpen(image.key)) ?? images[0];
let isSingle = false;
let hasGlanced = false;
let glanceTimer;
let notice = "";
let hasEnded = false;

// Labels

function membersOf(label) {
  if (!label) return [];
  return hasTags ? label.split("|") : [label];
}

// Returns the label that stands on an image: the person's, or else our guess.
function labelOn(image) {
  return answers.drafts.get(image.key) ?? answers.of(image.key) ?? image.guess;
}

function describe(image) {
  const state = answers.stateOf(image.key);
  const label = labelOn(image);
  const text = label === SKIPPED ? "skipped" : membersOf(label).join(", ");
  return {state, caption: {saved: `✓ ${text}`, open: text && `${text}?`}[state] ?? text};
}

// What is on the screen

const onScreen = () => (isSingle ? [cursor] : grid.screen);
const targets = () => (selected.size && !isSingle ? [...selected] : [cursor]);
const pictureOf = image => (isSingle ? single.picture : grid.pictureOf(image));

// Returns the images that Enter would label. One whose picture cannot be seen is none of them.
function confirmable() {
  return onScreen().filter(image => answers.isOpen(image.key) && labelOn(image) && isShown(pictureOf(image)));
}

function heading() {
  const first = onScreen()[0];
  const guesses = [...new Set(onScreen().map(image => membersOf(image.guess).join(", ")))];
  let how = isSingle ? "Choose its label." : "Choose a label for the outlined image, or select several first.";
  if (hasTags) how = "Give each image all its tags, then confirm.";
  if (first.kind === "random") return ["Random images, for the test set", `They are shown without a guess, so that the score is fair. ${how}`];
  if (first.guess === null) return [isSingle ? "What is this?" : "What are these?", how];
  let question = guesses.length > 1 ? "Is each guess right?" : `${isSingle ? "Is this" : "Are these all"} ${guesses[0]}?`;
  if (hasTags && guesses.length === 1) question = `Are these the tags: ${guesses[0]}?`;
  if (first.kind === "stopped") return [`Stopped batch. ${question}`, list.stop];
  const filed = first.filed_as === null ? "" : `Filed as ${first.filed_as}. `;
  if (isSingle) return [question, `${filed}${first.reason} ${first.path}`];
  const doubt = first.kind === "doubt" ? "These were filed otherwise. Keep those that were right as filed. " : "";
  return [question, `${doubt}Correct the odd ones, then confirm the rest. No guess is saved until you do.`];
}

function paintConfirm() {
  const count = confirmable().length;
  const isReady = (isSingle || hasGlanced) && onScreen().every(image => pictureOf(image).complete);
  $("#confirm").disabled = !isReady || Boolean(answers.failure);
  say("#confirm span", count ? (isSingle ? "Confirm" : `Confirm ${count}`) : "Go on");
  if (!isSingle && isReady) grid.paint(cursor, selected, describe);
}

function paintProgress() {
  const unsaved = answers.outbox.size;
  $("#progress").max = images.length;
  $("#progress").value = answers.saved.size;
  say("#count", `${answers.saved.size.toLocaleString("en")} of ${images.length.toLocaleString("en")}`);
  let [text, tone] = ["All saved", "good"];
  if (answers.drafts.size) [text, tone] = [`${answers.drafts.size} to confirm`, "warn"];
  if (unsaved) [text, tone] = answers.failure ? [`${unsaved} not saved`, "bad"] : ["Saving…", "warn"];
  say("#saved", text);
  $("#saved").className = tone;
  const kept = unsaved ? " This browser keeps the answers that are not saved yet, and tries again." : "";
  showProblem(answers.failure ? answers.failure + kept : notice);
  $("#undo").disabled = !answers.steps.length;
  for (const button of [$("#finish"), $("#done .main")]) button.disabled = unsaved > 0;
}

function paint() {
  if (hasEnded) return;
  if (isSingle) {
    single.turnTo(cursor);
    const {state, caption} = describe(cursor);
    say("#answer", caption);
    $("#answer").dataset.state = state;
    say("#place", `${images.indexOf(cursor) + 1} / ${images.length}`);
  } else {
    if (grid.turnTo(cursor)) startScreen();
    grid.paint(cursor, selected, describe);
    say("#place", `${grid.number + 1} / ${grid.screens.length}`);
  }
  const [question, hint] = heading();
  say("#question", question);
  say("#hint", hint);
  $("#keep").hidden = cursor.filed_as === null;
  $("#select-all").hidden = isSingle;
  chooser.offer(hasTags ? [list.no_tags, ...answers.classes] : answers.classes, answers.classKeys);
  chooser.mark(membersOf(labelOn(cursor)));
  paintConfirm();
  paintProgress();
}

function startScreen() {
  selected.clear();
  hasGlanced = false;
  clearTimeout(glanceTimer);
  glanceTimer = setTimeout(() => {
    hasGlanced = true;
    paintConfirm();
  }, GLANCE_MILLISECONDS);
}

function tell(text) {
  notice = text;
  paint();
}

// Moving

function focusWork() {
  $(isSingle ? "#stage" : "#grid").focus({preventScroll: true});
}

function moveTo(image) {
  cursor = image ?? cursor;
  paint();
}

function move(right, down) {
  const step = isSingle ? right + down : right + down * grid.columns;
  // Up and down stay on the screen.
  const among = down && !isSingle ? grid.screen : images;
  moveTo(among[among.indexOf(cursor) + step]);
}

function turn(step) {
  moveTo(isSingle ? images[images.indexOf(cursor) + step] : grid.screens[grid.number + step]?.[0]);
}

// Returns the first open image after this one, going round.
function nextOpen(among, image) {
  const start = among.indexOf(image) + 1;
  return [...among.slice(start), ...among.slice(0, start)].find(other => answers.isOpen(other.key));
}

function goOn() {
  const next = nextOpen(images, onScreen().at(-1));
  moveTo(next);
  if (next) return;
  say("#done h2", `All ${images.length.toLocaleString("en")} are done`);
  $("#done").showModal();
}

function setView(wantsSingle, image = cursor) {
  isSingle = wantsSingle;
  selected.clear();
  $("#grid").hidden = isSingle;
  $("#single").hidden = !isSingle;
  say("#view span", isSingle ? "Grid" : "One at a time");
  moveTo(image);
  focusWork();
}

function toggleSelected(image) {
  if (!selected.delete(image)) selected.add(image);
  moveTo(image);
}

function toggleAll() {
  const wereAll = selected.size === grid.screen.length;
  selected.clear();
  for (const image of wereAll || isSingle ? [] : grid.screen) selected.add(image);
  paint();
}

// Answering. While nothing can be saved, nothing more is taken.

function answer(chosen, labelOf) {
  if (answers.failure) return;
  selected.clear();
  answers.edit(chosen.map(image => ({key: image.key, label: labelOf(image)})));
  // The grid turns only on Enter, so that no key which was meant for this screen falls on the next.
  if (isSingle) goOn();
  else moveTo(nextOpen(grid.screen, cursor));
}

function toggleTag(tag, chosen) {
  if (answers.failure) return;
  const haveAll = chosen.every(image => membersOf(labelOn(image)).includes(tag));
  answers.edit(chosen.map(image => {
    const others = membersOf(labelOn(image)).filter(name => name !== tag && name !== list.no_tags);
    const tags = tag === list.no_tags ? [] : [...others, ...(haveAll ? [] : [tag])];
    return {key: image.key, label: answers.of(image.key), draft: tags.sort().join("|") || list.no_tags};
  }));
}

function give(name, chosen) {
  if (hasTags) toggleTag(name, chosen);
  else answer(chosen, () => name);
}

async function addClass(text) {
  const chosen = targets();
  try {
    give(await answers.addClass(text), chosen);
  } catch (error) {
    tell(error.message);
  }
}

function confirm() {
  if ($("#confirm").disabled) return;
  answers.edit(confirmable().map(image => ({key: image.key, label: labelOn(image)})));
  goOn();
}

function keep() {
  const filed = targets().filter(image => image.filed_as !== null);
  if (filed.length) answer(filed, image => image.filed_as);
}

function undo() {
  if (answers.failure) return;
  const key = answers.undo();
  moveTo(images.find(image => image.key === key));
}

async function finish() {
  if (answers.drafts.size && !window.confirm(`The tags of ${answers.drafts.size} images are not confirmed. Finish without them?`)) return;
  try {
    const result = await answers.finish();
    hasEnded = true;
    $("#done").close();
    for (const part of ["header", "#work", "#problem"]) $(part).hidden = true;
    $("#ended").hidden = false;
    say("#ended p", `You labelled ${result.labelled} and skipped ${result.skipped}. Close this tab, and let the model learn them:`);
  } catch (error) {
    tell(error.message);
  }
}

// Keys and buttons

const skip = () => answer(targets(), () => SKIPPED);
const forSingle = action => () => isSingle && action();
const COMMANDS = {
  "enter": confirm,
  " ": () => setView(!isSingle),
  "escape": () => setView(false),
  "pageup": () => turn(-1),
  "pagedown": () => turn(1),
  "s": skip,
  "k": keep,
  "u": undo,
  "x": event => (event.shiftKey ? toggleAll() : isSingle || toggleSelected(cursor)),
  "/": () => chooser.open(false),
  "n": () => chooser.open(true),
  "?": () => $("#keys").showModal(),
  "h": forSingle(() => $("#heat").click()),
  "z": forSingle(() => single.toggleZoom()),
  "+": forSingle(() => single.zoomBy(1.5)),
  "=": forSingle(() => single.zoomBy(1.5)),
  "-": forSingle(() => single.zoomBy(1 / 1.5)),
};

function actionFor(event) {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey) return key === "z" && !event.altKey && !event.shiftKey ? undo : undefined;
  if (ARROWS[key]) return () => (isSingle && event.shiftKey ? single.pan(...ARROWS[key]) : move(...ARROWS[key]));
  // A button that was reached with Tab keeps its own keys.
  if (event.target.closest("button") && (key === "enter" || key === " ")) return undefined;
  if (chooser.byKey.has(key)) return () => give(chooser.byKey.get(key), targets());
  return Object.hasOwn(COMMANDS, key) ? COMMANDS[key] : undefined;
}

document.onkeydown = event => {
  if (hasEnded || event.target.closest("input, dialog")) return;
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not label image after image.
  if (event.repeat && !/^(Arrow|Page)/.test(event.key)) return;
  notice = "";
  action(event);
};

const BUTTONS = {
  "#undo": undo,
  "#view": () => setView(!isSingle),
  "#help": () => $("#keys").showModal(),
  "#finish": finish,
  "#previous": () => turn(-1),
  "#next": () => turn(1),
  "#select-all": toggleAll,
  "#skip": skip,
  "#keep": keep,
  "#confirm": confirm,
  "#heat": () => single.toggleHeat(),
  "#zoom-in": () => single.zoomBy(1.5),
  "#zoom-out": () => single.zoomBy(1 / 1.5),
  "#done .main": finish,
  "#done .close": () => $("#done").close(),
  "#keys .close": () => $("#keys").close(),
};
for (const [selector, action] of Object.entries(BUTTONS)) {
  $(selector).onclick = event => {
    notice = "";
    // After a click, Enter is for the images again.
    if (event.detail) focusWork();
    action();
  };
}
for (const dialog of document.querySelectorAll("dialog")) dialog.onclose = focusWork;

$("#work").hidden = false;
grid.fit($("#area").getBoundingClientRect());
new ResizeObserver(([{contentRect}]) => {
  // A tablet's keyboard and a message both take room for a moment, which must not deal the screens anew.
  const isPassing = document.activeElement === $("#search") || !$("#problem").hidden;
  if (hasEnded || isPassing) return;
  grid.fit(contentRect);
  paint();
}).observe($("#area"));
paint();
focusWork();
answers.exchange();
