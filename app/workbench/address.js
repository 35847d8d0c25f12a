// The page's address, such as #run=ID&view=data, as a plain object.

export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const href = (place) => `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;

export const isReload = (from, to) => href(from) === href(to);

export function reload() {
  window.dispatchEvent(new HashChangeEvent("hashchange"));
}

export function go(place) {
  if (isReload(address(), place)) reload();
  else location.hash = href(place);
}

// Records a choice within a page, such as a filter, without building the page again.
export function note(changes) {
  history.replaceState(null, "", href({ ...address(), ...changes }));
}
