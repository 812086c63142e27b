// One image, with zoom, its heat map and the labelled images nearest to it.

import {request} from "./answers.js";
import {isShown, showPicture} from "./grid.js";

const LARGEST_ZOOM = 16;
const PAN_PIXELS = 80;
// A person who pages quickly should not make the server explain every image on the way.
const EXPLAIN_AFTER_MILLISECONDS = 150;

const element = (name, fields) => Object.assign(document.createElement(name), fields);

function figureOf({path, label, picture}) {
  const figure = element("figure", {title: path});
  figure.append(element("img", {src: picture, alt: ""}), element("figcaption", {textContent: label}));
  return figure;
}

export class Single {
  // `settled` is called when the picture has loaded or failed.
  constructor(settled) {
    this.settled = settled;
    this.element = document.querySelector("#single");
    this.stage = document.querySelector("#stage");
    this.canvas = document.querySelector("#canvas");
    this.nearest = document.querySelector("#nearest");
    this.heatButton = document.querySelector("#heat");
    this.heatCaption = document.querySelector("#heat-caption");
    this.zoom = 1;
    this.wantsHeat = false;
    this.stage.onwheel = event => {
      event.preventDefault();
      const {left, top} = this.stage.getBoundingClientRect();
      this.zoomBy(Math.exp(-event.deltaY / 400), event.clientX - left, event.clientY - top);
    };
    // A finger scrolls it without help.
    this.stage.onpointermove = event => {
      if (event.pointerType === "mouse" && event.buttons === 1) this.stage.scrollBy(-event.movementX, -event.movementY);
    };
    this.stage.ondblclick = () => this.toggleZoom();
  }

  // Keeps a point of the stage in its place. By default that is the middle.
  zoomBy(factor, x = this.stage.clientWidth / 2, y = this.stage.clientHeight / 2) {
    const zoom = Math.min(Math.max(this.zoom * factor, 1), LARGEST_ZOOM);
    const left = (this.stage.scrollLeft + x) * zoom / this.zoom - x;
    const top = (this.stage.scrollTop + y) * zoom / this.zoom - y;
    this.zoom = zoom;
    this.canvas.style.setProperty("--zoom", zoom);
    this.stage.scrollTo(left, top);
  }

  toggleZoom() {
    this.zoomBy(this.zoom > 1 ? 0 : 3);
  }

  pan(right, down) {
    this.stage.scrollBy(right * PAN_PIXELS, down * PAN_PIXELS);
  }

  toggleHeat() {
    this.wantsHeat = !this.wantsHeat;
    this.showHeat(this.image);
  }

  turnTo(image) {
    if (image === this.image) return;
    this.image = image;
    this.picture = element("img", {alt: image.path, draggable: false});
    showPicture(this.picture, `images/${image.key}/whole`, () => {
      if (image === this.image && !isShown(this.picture)) this.heatCaption.textContent = "This image cannot be read.";
      this.settled();
    });
    this.canvas.replaceChildren(this.picture);
    this.zoomBy(0);
    this.heatCaption.textContent = "";
    const isBlind = image.blind;
    this.heatButton.disabled = isBlind;
    this.nearest.replaceChildren(element("p", {textContent: isBlind ? "It is for the test set, so nothing here hints at its label." : "Looking for similar images…"}));
    clearTimeout(this.timer);
    if (isBlind) return;
    this.timer = setTimeout(() => {
      this.showNearest(image);
      this.showHeat(image);
    }, EXPLAIN_AFTER_MILLISECONDS);
  }

  async showNearest(image) {
    const reply = await request(`images/${image.key}/nearest`).catch(error => error);
    if (image !== this.image) return;
    const nearest = Array.isArray(reply) ? reply : [];
    const title = reply.message ?? (nearest.length ? "Nearest labelled images" : "No labelled image to compare with yet.");
    this.nearest.replaceChildren(element("p", {textContent: title}), ...nearest.map(figureOf));
  }

  async showHeat(image) {
    this.heatButton.setAttribute("aria-pressed", this.wantsHeat);
    this.canvas.replaceChildren(this.picture);
    this.heatCaption.textContent = this.wantsHeat ? "Asking the model…" : "";
    if (!this.wantsHeat) return;
    const reply = await request(`images/${image.key}/heat`).catch(error => ({caption: error.message}));
    if (image !== this.image || !this.wantsHeat) return;
    this.heatCaption.textContent = reply.caption;
    if (reply.picture) this.canvas.replaceChildren(this.picture, element("img", {src: reply.picture, alt: "Its heat map", draggable: false}));
  }
}
