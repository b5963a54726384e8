// Adds two things to nbgrader's Assignment List: Submit and Validate save first, and each assignment shows its due date.
(() => {
  const ROWS = "#released_assignments_list > .list_item, #fetched_assignments_list > .list_item";
  const nameOf = (row) => row.querySelector(".item_name").firstChild.textContent;

  // The server hands in and validates what is on the disk.
  async function saveFirst(app, event) {
    const button = event.target.closest?.("#fetched_assignments_list button");
    if (!button) return;
    const assignment = nameOf(button.closest("#fetched_assignments_list > .list_item"));
    const open = new Set(Array.from(app.shell.widgets("main"), (widget) => widget.context));
    const unsaved = [...open].filter((file) => file?.model?.dirty && file.path.split("/").includes(assignment));
    if (!unsaved.length) return;
    event.stopPropagation();
    button.disabled = true;
    try {
      for (const file of unsaved) await file.save();
    } catch {
      alert(`Your changes to ${assignment} could not be saved. Save them, then press ${button.innerText} again.`);
      return;
    } finally {
      button.disabled = false;
    }
    button.onclick(event);
  }

  function inWords(iso) {
    if (!iso) return "No due date";
    const date = new Date(iso);
    const day = { weekday: "short", day: "numeric", month: "short", year: "numeric" };
    const here = date.toLocaleString("en-GB", { ...day, hour: "2-digit", minute: "2-digit", timeZoneName: "short" });
    const utc = `${date.toISOString().slice(0, 16).replace("T", " ")} UTC`; // as the submissions are listed
    return `Due ${here}${date.getTimezoneOffset() ? ` (${utc})` : ""}`;
  }

  async function showDueDates(app) {
    const rows = [...document.querySelectorAll(ROWS)];
    if (!rows.length) return;
    for (const row of rows) {
      if (!row.querySelector(".due-date")) {
        row.querySelector(".item_name").insertAdjacentHTML("beforeend", '<div class="due-date"></div>');
      }
    }
    const dates = await fetch(`${app.serviceManager.serverSettings.baseUrl}gradclinic/due_dates.json`, {
      cache: "no-store",
      headers: { Authorization: `token ${app.serviceManager.serverSettings.token}` },
    })
      .then((reply) => reply.json())
      .catch(() => ({}));
    for (const row of rows) {
      const known = Object.hasOwn(dates, nameOf(row));
      row.querySelector(".due-date").textContent = known ? inWords(dates[nameOf(row)]) : "Due date not known here";
    }
  }

  function activate(app) {
    document.addEventListener("click", (event) => saveFirst(app, event), { capture: true });
    new MutationObserver(() => {
      const rows = document.getElementById("released_assignments_list") ? document.querySelectorAll(ROWS) : [];
      if ([...rows].some((row) => !row.querySelector(".due-date"))) showDueDates(app);
    }).observe(document.body, { childList: true, subtree: true });
    setInterval(() => showDueDates(app), 60_000);
  }

  // What JupyterLab expects of a prebuilt extension. This one imports nothing, so it needs no build.
  const plugin = { id: "gradclinic-assignments:plugin", autoStart: true, activate };
  (window._JUPYTERLAB ??= {})["gradclinic-assignments"] = {
    init: () => {},
    get: async () => () => ({ __esModule: true, default: plugin }),
  };
})();
