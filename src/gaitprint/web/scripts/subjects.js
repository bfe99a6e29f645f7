// The list of enrolled subjects, and the dialog that manages one of them.

import { requestConfirmation, runAction } from "actions";
import { callApi, requestRefresh } from "api";
import { announceStatus, createButton, createElement, getElement, replaceContent } from "dom";
import { collator, formatCount, formatDirection, formatOffsetRange } from "format";
import { findWalkPicture } from "queue";
import { UndoHistory } from "undo";

const dialog = getElement("subject-dialog");
const nameField = getElement("new-name");
const renameHistory = new UndoHistory();
let renderedSubjectsJson = "";
let displayedName = null;

// Synchronize the list with the server, and return the sorted names.
export async function refreshSubjects() {
  const subjects = await callApi("GET", "people");
  subjects.sort((first, second) => collator.compare(first.name, second.name));
  if (renderedSubjectsJson !== JSON.stringify(subjects)) {
    renderedSubjectsJson = JSON.stringify(subjects);
    getElement("no-subjects").hidden = subjects.length > 0;
    getElement("subject-names").replaceChildren(...subjects.map(({ name }) => createElement("option", { value: name })));
    replaceContent(getElement("subject-list"), subjects.map(renderSubject));
    if (dialog.open && !dialog.ariaBusy) await showSubject(displayedName);
  }
  return subjects.map(({ name }) => name);
}

function renderSubject({ name, walks }) {
  const submit = async () => {
    if (!(await showSubject(name))) return requestRefresh();
    nameField.value = name;
    dialog.showModal();
  };
  const onclick = () => runAction({ container: getElement("subject-list"), errorElement: getElement("subjects-error"), errorPrefix: "Not opened", submit });
  const label = [createElement("b", {}, name), createElement("span", { className: "muted" }, ` ${formatCount(walks, "walk")}`)];
  return createElement("li", {}, createButton(label, onclick, { id: `subject:${name}` }));
}

// Fill the dialog with the subject `name`. If they are no longer enrolled, close it and return false.
async function showSubject(name) {
  const query = { name };
  try {
    const [walks, { advice }] = await Promise.all([callApi("GET", "person", { query }), callApi("GET", "person/advice", { query })]);
    getElement("subject-title").textContent = displayedName = name;
    getElement("subject-advice").textContent = `What would help most: ${advice}.`;
    replaceContent(getElement("subject-walks"), walks.map((walk) => renderWalk(walk, walks.length === 1)));
    return true;
  } catch (error) {
    if (error.status !== 404) throw error;
    dialog.close();
    return false;
  }
}

function renderWalk(walk, isOnlyWalk) {
  const picture = findWalkPicture(walk.id);
  const image = createElement("img", { src: picture ?? walk.portrait, alt: picture ? "" : "Mean silhouette" });
  const captionLines = [walk.source.split(/[\\/]/).pop(), formatOffsetRange(walk), formatDirection(walk.direction)];
  return createElement("figure", {},
    createElement("div", { className: picture ? "thumbnail marked" : "" }, image),
    createElement("figcaption", {}, createElement("b", {}, `no. ${walk.id}`), captionLines.map((line) => createElement("span", {}, line))),
    createButton("Remove", () => deleteWalk(walk, isOnlyWalk), { id: `remove-walk-${walk.id}`, ariaLabel: `Remove walk no. ${walk.id}` }));
}

function runDialogAction(errorPrefix, submit, readInput) {
  runAction({ container: dialog, errorElement: getElement("subject-error"), errorPrefix, submit, readInput });
}

async function deleteWalk(walk, isOnlyWalk) {
  const name = displayedName;
  const consequence = isOnlyWalk ? " With no walk left, they are no longer enrolled." : "";
  if (!(await requestConfirmation(`Erase walk no. ${walk.id} of ${name}?${consequence} This cannot be undone.`, "Remove"))) return;
  runDialogAction("Not removed", async () => {
    await callApi("DELETE", `walks/${walk.id}`);
    requestRefresh();
    await showSubject(name);
  });
}

async function deleteSubject() {
  const name = displayedName;
  if (!(await requestConfirmation(`Erase ${name}, their walks, their visits and the clips here that name them? This cannot be undone.`, "Forget"))) return;
  runDialogAction("Not forgotten", async () => {
    await callApi("DELETE", "person", { query: { name } });
    finishIrreversibleEdit("Forgotten");
  });
}

async function renameSubject(newName, insist) {
  const name = displayedName;
  if (newName === name) return closeDialog();
  try {
    await sendRename(name, newName, { insist });
    renameHistory.pushStep(`${name} renamed to ${newName}.`, () => sendRename(newName, name, { insist: true }));
    closeDialog();
  } catch (error) {
    if (error.status !== 409) throw error;
    const question = `${newName} is enrolled already. Make ${name} and ${newName} one person, called ${newName}? This cannot be undone.`;
    if (!(await requestConfirmation(question, "Join"))) return;
    await sendRename(name, newName, { insist: true, join: true });
    finishIrreversibleEdit("Joined");
  }
}

async function sendRename(name, newName, options) {
  await callApi("PATCH", "person", { query: { name, ...options }, json: { name: newName } });
  dispatchEvent(new Event("subjectidchange"));
}

function finishIrreversibleEdit(statusMessage) {
  renameHistory.clear();
  dispatchEvent(new Event("subjectidchange"));
  announceStatus(statusMessage);
  closeDialog();
}

function closeDialog() {
  dialog.close();
  getElement("people").focus({ preventScroll: true });
  requestRefresh();
}

getElement("people").append(renameHistory.element);
getElement("forget-button").onclick = deleteSubject;
getElement("rename-form").onsubmit = (event) => {
  event.preventDefault();
  runDialogAction("Not renamed", renameSubject, () => nameField.value.trim());
};
dialog.onclose = () => {
  if (dialog.open) return;
  for (const id of ["subject-title", "subject-advice", "subject-walks", "subject-error"]) getElement(id).replaceChildren();
  nameField.value = "";
};
