// A reviewer's work on a run's page: choosing a picture, marking a part of it, and keeping what they have typed.
const SIDES = ["left", "top", "right", "bottom"];
const SMALLEST_BOX = 2; // In percent. Less is a slip of the hand.
const byId = (id) => document.getElementById(id);
const edges = () => SIDES.map((side) => byId(side)?.value ?? "");

function showBox() {
  const frame = document.querySelector("#large .frame");
  if (!frame || !byId("marking")) return;
  frame.querySelector(".marked")?.remove();
  byId("unmark").hidden = !edges().some(Boolean);
  if (!edges().every(Boolean)) return;
  const [left, top, right, bottom] = edges(), box = document.createElement("span");
  box.className = "box marked";
  box.style.inset = `${top}% ${100 - right}% ${100 - bottom}% ${left}%`;
  frame.append(box);
}

function setBox(values) {
  SIDES.forEach((side, index) => (byId(side).value = values[index] ?? ""));
  showBox();
}

// A finger scrolls the page, until "Change only a part" is opened.
document.addEventListener("pointerdown", (down) => {
  const frame = down.target.closest("#large .frame"), marking = byId("marking");
  if (!frame || !marking || down.button || (down.pointerType === "touch" && !marking.open)) return;
  down.preventDefault();
  const at = ({ clientX, clientY }) => {
    const { x, y, width, height } = frame.getBoundingClientRect();
    return [(clientX - x) / width, (clientY - y) / height].map((share) => Math.round(100 * Math.min(Math.max(share, 0), 1)));
  };
  const [x0, y0] = at(down);
  frame.setPointerCapture(down.pointerId);
  frame.onpointermove = (move) => {
    const [x, y] = at(move);
    if (Math.min(Math.abs(x - x0), Math.abs(y - y0)) < SMALLEST_BOX) return;
    marking.open = true;
    setBox([Math.min(x0, x), Math.min(y0, y), Math.max(x0, x), Math.max(y0, y)]);
  };
  frame.onlostpointercapture = () => (frame.onpointermove = null);
});
document.addEventListener("input", showBox);

document.addEventListener("click", (event) => {
  if (event.target.id === "unmark") setBox([]);
  const choice = event.target.closest("[data-pick]");
  if (choice && byId("changes")?.value && !event.ctrlKey && !event.metaKey) { // In place, so that the words stay
    event.preventDefault();
    history.replaceState(null, "", choice.href);
    refreshing = refreshing.then(refresh).then(() => byId("picture").scrollIntoView());
  }
});

// Someone else may answer first. The words then wait above the run, and return to the form when it does.
document.addEventListener("refreshed", ({ detail: old }) => {
  const unsent = byId("unsent"), quote = unsent.querySelector("q");
  const words = old.querySelector("#changes")?.value ?? quote.textContent;
  if (byId("changes")) byId("changes").value = words;
  quote.textContent = byId("changes") ? "" : words;
  unsent.hidden = !quote.textContent;

  const picture = (root) => root.querySelector("#large img")?.src;
  if (byId("marking") && old.querySelector("#marking") && picture(old) === picture(document)) {
    byId("marking").open = old.querySelector("#marking").open;
    setBox(SIDES.map((side) => old.querySelector(`#${side}`).value));
  }
});
showBox();
