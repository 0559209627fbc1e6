// Keeps an open run's page current. Temporal Cloud bills for looking, so the page is fetched again on each event,
// and between events ever more seldom, for progress: never while a review waits or the tab is hidden.
const EVENTS = ["started", "prompt", "checks", "drawn", "judged", "problem", "review", "reviewed", "ended"];
const BURST_MS = 150, FIRST_PAUSE_MS = 2000, LONGEST_PAUSE_MS = 60000;
const shownRun = () => document.getElementById("run");
let stream, timer, pause = FIRST_PAUSE_MS, refreshing = Promise.resolve();

function watch() {
  if (document.hidden || shownRun()?.dataset.open !== "true") {
    clearTimeout(timer);
    stream?.close();
  } else if (!stream || stream.readyState === EventSource.CLOSED) {
    // It starts at the run's first event, so the page catches up too.
    stream = new EventSource(`/v1${location.pathname}/events`);
    for (const type of EVENTS) stream.addEventListener(type, onEvent);
    // The browser reconnects by itself, unless it was answered with an error.
    stream.onerror = ({ target }) => target.readyState === EventSource.CLOSED && refreshLater();
    refreshLater();
  }
}

function onEvent() {
  pause = FIRST_PAUSE_MS;
  refreshIn(BURST_MS);
}

function refreshLater() {
  refreshIn(pause);
  pause = Math.min(2 * pause, LONGEST_PAUSE_MS);
}

function refreshIn(ms) {
  clearTimeout(timer);
  timer = setTimeout(() => {
    timer = null;
    refreshing = refreshing.then(refresh); // One at a time, so that an older page never replaces a newer one.
  }, ms);
}

async function refresh() {
  // If the service is restarting, a later try will find it.
  const updated = await update().then(() => true, () => false);
  if (!timer && (!updated || shownRun().dataset.review !== "waiting")) refreshLater();
  watch();
}

// Between events only the status lines change, so typing is never disturbed.
async function update() {
  const reply = await fetch(location.pathname);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const fresh = page.getElementById("run");
  const now = document.getElementById("now");
  if (fresh.dataset.version !== shownRun().dataset.version) {
    shownRun().replaceWith(fresh);
  } else if (page.getElementById("now").innerHTML !== now.innerHTML) {
    now.replaceChildren(...page.getElementById("now").childNodes);
  }
}

document.addEventListener("visibilitychange", watch);
watch();

document.getElementById("prompt")?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
});
