// Picks the view that the address names, and keeps it up to date.
//
// A view has an element's `id`, `load(route)`, which asks the server, and `show(answer)`, which draws the answer and
// returns the page's heading and when to ask again. `enter(route)` resets its controls.

import { byId, html, setList, setText } from "../dom.js";
import { clock, counted } from "../format.js";
import { currentToken, setToken, tokenInAddress } from "../token.js";
import { jobView } from "./job.js";
import { jobsView } from "./jobs.js";
import { address, badge } from "./parts.js";
import { runView } from "./run.js";

const VIEWS = [jobsView, jobView, runView];
const PANELS = ["waiting", "sign-in", ...VIEWS.map((view) => view.id)];
const RETRY_MS = 3000;
const MOST_PROBLEMS = 100;

let view = null;
let route = null;
let answeredAt = null;
let latestRequest = 0;
let timer = null;

function showPanel(id) {
  for (const panel of PANELS) byId(panel).hidden = panel !== id;
}

function showNotice(text) {
  byId("notice").hidden = !text;
  setText(byId("notice"), text ?? "");
}

function showMessage(text) {
  setText(byId("waiting"), text);
  showPanel("waiting");
}

function showHeading({ title, state = null, problems = [] }) {
  setText(byId("title"), title);
  setList(byId("title-state"), state ? [state] : [], badge);
  document.title = `${route.job ?? title}${state ? `: ${state}` : ""} · Weir`;
  byId("problems").hidden = !problems.length;
  setText(byId("problem-count"), `${counted(problems.length, "problem")} in reading the store`);
  setList(byId("problem-list"), problems.slice(0, MOST_PROBLEMS), (problem) => html("li", {}, problem));
}

function showTrail() {
  const links = [];
  if (route.job) links.push(["Jobs", address({})]);
  if (route.job && route.run) links.push([route.job, address({ job: route.job })]);
  setList(byId("trail"), links, ([text, href]) => html("a", { href }, text));
}

function askForToken() {
  setText(byId("sign-in-message"), currentToken() ? "The server refused that token." : "");
  setToken("");
  answeredAt = null;
  byId("sign-out").hidden = true;
  showNotice(null);
  showHeading({ title: "Weir" });
  showPanel("sign-in");
  byId("sign-in-token").focus();
}

function showFailure(error) {
  if (error.status === 401) return askForToken();
  if (error.status === 404) {
    showNotice(null);
    return showMessage(error.message);
  }
  const age = answeredAt ? ` These figures are from ${clock(answeredAt)}.` : "";
  showNotice(`${error.message}${age} Still trying.`);
  timer = setTimeout(refreshIfSeen, RETRY_MS);
}

async function refresh() {
  clearTimeout(timer);
  const request = ++latestRequest;
  const { answer, error } = await view.load(route).then((answer) => ({ answer }), (error) => ({ error }));
  // The user may have gone to another view meanwhile.
  if (request !== latestRequest) return;
  if (error) return showFailure(error);
  answeredAt = Date.now();
  byId("sign-out").hidden = !currentToken();
  showNotice(null);
  // The chart and the log measure their elements, so the view is shown first.
  showPanel(view.id);
  const { refreshMs, ...heading } = view.show(answer);
  showHeading(heading);
  timer = setTimeout(refreshIfSeen, refreshMs);
}

/** The server reads the store only while someone asks, so a hidden tab does not ask. */
function refreshIfSeen() {
  if (!document.hidden && byId("sign-in").hidden) refresh();
}

/** Takes `token=...` out of the address bar, and returns the rest. */
function readAddress() {
  const token = tokenInAddress();
  const { token: _, ...rest } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (token !== null) {
    setToken(token);
    history.replaceState(null, "", address(rest));
  }
  return rest;
}

function navigate() {
  route = readAddress();
  view = !route.job ? jobsView : route.run ? runView : jobView;
  answeredAt = null;
  view.enter(route);
  showTrail();
  showHeading({ title: view === runView ? "Run" : route.job || "Jobs" });
  showMessage("Loading…");
  refresh();
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(byId("sign-in-token").value);
  byId("sign-in-token").value = "";
  navigate();
  byId("title").focus();
});
byId("sign-out").addEventListener("click", () => {
  setToken("");
  location.reload();
});
addEventListener("hashchange", () => {
  navigate();
  // The link that had the focus is hidden now.
  byId("title").focus();
});
document.addEventListener("visibilitychange", refreshIfSeen);
for (const each of VIEWS) each.start(refresh);
navigate();
