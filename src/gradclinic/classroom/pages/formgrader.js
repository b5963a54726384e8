// Runs at the end of each of Formgrader's pages. `clinic` is from formgrader.py; the other globals are nbgrader's.

// Links. Outside JupyterLab's frame, nbgrader's lack the server's prefix, and none leads out of Formgrader.
if (window === window.top) {
  const inLab = (path) => `${clinic.base}/lab/tree/${path.split("/").map(encodeURIComponent).join("/")}`;
  window.linkTo = (_, path) => (_, link) => $(link).attr({ href: inLab(path), target: "_blank" })[0];
  const ways = [$("<a target='_blank'>JupyterLab</a>").attr("href", `${clinic.base}/lab`)];
  if (clinic.hub) {
    ways.push($("<a>Hub</a>").attr("href", clinic.hub), $("<a>Log out</a>").attr("href", `${clinic.base}/logout`));
  }
  const items = ways.map((link) => $("<li>").append(link));
  if (clinic.marking) $("<ul class='list-inline text-right'>").append(items).prependTo("body > .container");
  else $(".nav-stacked").append("<li><hr></li>", items);
}
$("a[href$='/terminals/1']").attr("href", `${clinic.base}/lab`); // there may be no such terminal

// When saving fails, nbgrader says "Saving..." for ever.
$(document).ajaxError((_, reply, request) => {
  if (request.type !== "PUT" || !reply.status) return;
  $(".modal button.save").text("Save").removeAttr("disabled");
  alert(`Not saved. ${reply.responseJSON?.error ?? "Reload the page, and try again."}`);
});

// Without the network there is no MathJax, and the marking page would stop before it has its keys and its help.
if (clinic.marking) {
  const standIn = { Hub: { Startup: { signal: { Interest: (tell) => tell("End") } } } };
  const start = formgrader.init.bind(formgrader);
  formgrader.init = () => {
    window.MathJax ??= standIn;
    start();
  };
}

// Scores. nbgrader's leave out the late penalty, and count an undecided mark as 0.
const CELLS = { total: ".score, .avg-score", code: ".code-score, .avg-code-score" };
Object.assign(CELLS, { written: ".written-score, .avg-written-score", task: ".task-score, .avg-task-score" });
const path = location.pathname.slice(`${clinic.base}/formgrader/`.length).split("/").filter(Boolean);
const [section, depth] = [path[0], path.length - 1];
const byNotebook = (section === "gradebook" && depth > 0) || depth === 2;
const asked = { assignment: window.assignment_id, student: clinic.marking ?? window.student_id };
const round = (number) => roundToPrecision(number, 2);
const label = (kind, text) => $(`<span class='label label-${kind}'>`).text(text);
let reply; // undefined until it has come

function rowsOf(model) {
  const isStudent = section === "manage_students" && depth === 0;
  const student = isStudent ? model.id : model.get("student");
  const assignment = isStudent ? null : (asked.assignment ?? model.get("name"));
  const rows = student ? (reply.byStudent[student] ?? []) : reply.scores;
  return rows.filter((row) => !assignment || row.assignment === assignment);
}

function details(row) {
  const parts = Object.entries(row.parts).map(([kind, points]) => `${kind} ${points.text}`);
  if (row.penalty !== null) parts.push(row.penalty ? `penalty −${round(row.penalty)}` : "no penalty");
  return [row.late && label("danger", row.late), $("<div class='small text-muted'>").text(row.cause || parts.join(" · "))];
}

// What one cell shows: one submission's points, a student's sum, or an assignment's mean.
function summary(rows, kind, model) {
  const all = rows.map((row) => (kind === "total" ? row.total : row.parts[kind]));
  if (model.has("student")) return all[0] ?? { text: "–" };
  const decided = all.filter((points) => points && points.earned !== null);
  if (!decided.length) return { text: "–" };
  const sum = decided.reduce((sum, points) => sum + points.earned, 0);
  const [earned, most] = section === "gradebook" ? [sum / decided.length, decided[0].most] : [sum, model.get("max_score")];
  return { earned, most, text: `${round(earned)} / ${round(most)}${rows.every((row) => row.status === "graded") ? "" : " so far"}` };
}

function paint({ model, $el }) {
  const rows = reply?.scores ? rowsOf(model) : [];
  if (byNotebook && rows.some((row) => row.notebooks > 1)) return; // the scores are of whole assignments
  for (const [kind, selector] of Object.entries(CELLS)) {
    const points = reply?.scores ? summary(rows, kind, model) : { text: reply ? "not known" : "…" };
    const cell = $el.find(selector).text(points.text);
    cell.attr("data-order", points.earned == null ? -1 : points.earned / (points.most || 1));
    if (kind !== "total") continue;
    if (model.has("student") && rows.length) cell.append(" ", details(rows[0]));
    else if (rows.some((row) => row.late)) cell.append(" ", label("danger", `${rows.filter((row) => row.late).length} late`));
  }
  if (model.get("autograded") && rows[0]?.status === "needs attention") {
    $el.find(".status").attr("data-order", 0).html(label("danger", "needs attention"));
  }
}

function show() {
  $("#clinic-score, #clinic-error").remove();
  if (reply?.error) {
    $("<div id='clinic-error' class='alert alert-danger'>").text(reply.error).insertBefore($("body > .container > .panel, table").first());
  }
  const [row] = reply?.scores ?? [];
  if (!clinic.marking) {
    const table = $("#main-table").parent();
    const rows = $.fn.dataTable.isDataTable(table) && table.DataTable().rows();
    views.forEach(paint);
    if (rows) rows.invalidate("dom"); // for sorting and searching
  } else if (row) {
    const total = $("<b>").text(`Total: ${row.total.text} `);
    $("<div id='clinic-score'>").append(total, details(row)).insertAfter(".panel-title");
  }
}

async function load() {
  const options = { data: asked, global: false, headers: { "X-CSRFToken": getCookie("_xsrf") } };
  const request = (load.latest = $.ajax(`${clinic.base}/gradclinic/scores`, options));
  const answer = await request.catch(() => ({ error: "The scores could not be read. Reload the page." }));
  if (request !== load.latest) return;
  reply = { ...answer, byStudent: _.groupBy(answer.scores, "student") };
  show();
}

if (section !== "manage_assignments") {
  $(document).ajaxComplete((_, __, request) => (request.type === "GET" ? show() : load()));
  load();
}
