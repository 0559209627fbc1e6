// Keeps an open run's page current. Between events only the status lines change, so typing is never disturbed.
async function refresh() {
  const shown = document.getElementById("run");
  if (shown?.dataset.open !== "true") return;
  if (!document.hidden) {
    try {
      const reply = await fetch(location.pathname);
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      const fresh = page.getElementById("run");
      const now = document.getElementById("now");
      if (fresh.dataset.events !== shown.dataset.events) {
        shown.replaceWith(fresh);
      } else if (page.getElementById("now").innerHTML !== now.innerHTML) {
        now.replaceChildren(...page.getElementById("now").childNodes);
      }
    } catch {
      // The service is restarting, and the next try will find it.
    }
  }
  setTimeout(refresh, 700);
}
setTimeout(refresh, 300);

document.getElementById("prompt")?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
});
