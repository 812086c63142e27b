// The grid. A screen holds no more than can be seen at once, since it is confirmed as a whole.

const SMALLEST_TILE = 150;
const MOST_TILES = 30;
// By then the screen itself has been drawn.
const FETCH_AHEAD_AFTER_MILLISECONDS = 150;
// A picture this small shows its pixels, and no blur.
const SMALL_PICTURE = 100;

export function showPicture(picture, address, settled) {
  picture.onload = () => {
    picture.classList.toggle("small", picture.naturalWidth < SMALL_PICTURE);
    settled();
  };
  picture.onerror = settled;
  picture.decoding = "async";
  picture.src = address;
}

export const isShown = picture => picture.complete && picture.naturalWidth > 0;

const section = image => `${image.kind} ${image.guess === null} ${image.guess === image.filed_as}`;

// Returns the screens. A group that fills half of one starts its own, and smaller groups share one.
function screensOf(images, capacity) {
  const groups = [];
  for (const image of images) {
    const first = groups.at(-1)?.[0];
    if (first && first.guess === image.guess && section(first) === section(image)) groups.at(-1).push(image);
    else groups.push([image]);
  }
  const screens = [];
  let room = 0;
  for (const group of groups) {
    const isSmall = group.length < capacity / 2;
    if (isSmall && group.length <= room && section(screens.at(-1)[0]) === section(group[0])) {
      screens.at(-1).push(...group);
      room -= group.length;
      continue;
    }
    // Evenly, so that no screen is left with one or two.
    const size = Math.ceil(group.length / Math.ceil(group.length / capacity));
    for (let start = 0; start < group.length; start += size) screens.push(group.slice(start, start + size));
    room = isSmall ? capacity - group.length : 0;
  }
  return screens;
}

export class Grid {
  // `click` and `open` get an image. `settled` is called when a picture has loaded or failed.
  constructor(images, {click, open, settled}) {
    Object.assign(this, {images, click, open, settled});
    this.element = document.querySelector("#grid");
    this.tiles = new Map();
    this.screen = [];
  }

  // Parts the images into screens for an area, unless it holds as many as before.
  fit({width, height}) {
    this.area = {width, height};
    const along = length => Math.max(1, Math.floor(length / SMALLEST_TILE));
    const capacity = Math.min(along(width) * along(height), MOST_TILES);
    if (capacity !== this.capacity) {
      this.capacity = capacity;
      this.screens = screensOf(this.images, capacity);
      this.numbers = new Map(this.screens.flatMap((screen, number) => screen.map(image => [image, number])));
    }
    this.arrange();
  }

  // Chooses the columns that make the tiles largest. A few images are not blown up to fill the screen.
  arrange() {
    const count = Math.max(this.screen.length, Math.min(this.capacity, 6));
    const side = columns => Math.min(this.area.width / columns, this.area.height / Math.ceil(count / columns));
    const choices = Array.from({length: count}, (_, place) => place + 1);
    this.columns = choices.reduce((best, columns) => (side(columns) > side(best) ? columns : best));
    this.element.style.setProperty("--columns", this.columns);
    this.element.style.setProperty("--rows", Math.ceil(count / this.columns));
  }

  tileOf(image) {
    const tile = document.querySelector("#tile").content.firstElementChild.cloneNode(true);
    const picture = tile.querySelector("img");
    tile.id = `image-${image.key}`;
    tile.title = `${image.path}\n${image.reason}`;
    if (image.filed_as !== null && image.filed_as !== image.guess) tile.querySelector(".filed").textContent = `filed as ${image.filed_as}`;
    tile.onclick = event => (event.target.closest("button") ? this.open(image) : this.click(image));
    tile.ondblclick = () => this.open(image);
    showPicture(picture, `images/${image.key}/tile`, () => {
      tile.classList.toggle("broken", !isShown(picture));
      this.settled();
    });
    return tile;
  }

  // Shows the screen that holds an image, and returns whether that is another one.
  turnTo(image) {
    this.number = this.numbers.get(image);
    if (this.screens[this.number] === this.screen) return false;
    this.screen = this.screens[this.number];
    this.tiles = new Map(this.screen.map(member => [member, this.tileOf(member)]));
    this.element.replaceChildren(...this.tiles.values());
    this.arrange();
    this.hasFetchedAhead = false;
    return true;
  }

  pictureOf(image) {
    return this.tiles.get(image).querySelector("img");
  }

  // `describe` gives an image's state and caption.
  paint(cursor, selected, describe) {
    for (const [image, tile] of this.tiles) {
      const {state, caption} = describe(image);
      tile.dataset.state = state;
      tile.querySelector(".caption").textContent = caption;
      tile.classList.toggle("cursor", image === cursor);
      tile.setAttribute("aria-selected", selected.has(image));
      tile.setAttribute("aria-label", `${image.path.split("/").at(-1)}: ${caption || "no label"}`);
    }
    this.element.setAttribute("aria-activedescendant", `image-${cursor.key}`);
    if (!this.hasFetchedAhead && this.screen.every(image => this.pictureOf(image).complete)) {
      this.hasFetchedAhead = true;
      const ahead = this.screens[this.number + 1] ?? [];
      setTimeout(() => ahead.forEach(image => { new Image().src = `images/${image.key}/tile`; }), FETCH_AHEAD_AFTER_MILLISECONDS);
    }
  }
}
