// Swagger UI, with fixes for what it gets wrong.

// It keeps one body for all content types, so a form would turn up as JSON, and JSON as a form.
const forgetBodyOfOtherType = (original, system) => (payload) => {
  const { pathMethod, value } = payload;
  const before = system.oas3Selectors.requestContentType(...pathMethod);
  if (before && before !== value) {
    system.oas3Actions.setRetainRequestBodyValueFlag({ value: false, pathMethod });
    system.oas3Actions.setRequestBodyValue({ value: undefined, pathMethod });
  }
  return original(payload);
};

// Opening a route again would choose its first content type, under the body of the last one.
const keepingItsChoice = (Original, { React }) => (props) => {
  const isOpen = React.useRef(false);
  React.useEffect(() => void (isOpen.current = true), []);
  const onChange = (value) => (isOpen.current || !props.value) && props.onChange(value);
  return React.createElement(Original, { ...props, onChange });
};

// Options that are seldom needed wait behind a button, below the body.
const withRareOptionsFolded = (Original, { React }) => (props) => {
  const [showsAll, setShowsAll] = React.useState(false);
  const common = props.parameters.filter((parameter) => !parameter.get("x-rare"));
  const hasMore = !showsAll && common.size < props.parameters.size;
  const button = { className: "btn rare-options", onClick: () => setShowsAll(true) };
  return React.createElement(
    React.Fragment,
    null,
    React.createElement(Original, { ...props, parameters: showsAll ? props.parameters : common }),
    hasMore && React.createElement("button", button, "Show the options for reading and writing files"),
  );
};

const fixes = () => ({
  statePlugins: {
    oas3: {
      wrapActions: { setRequestContentType: forgetBodyOfOtherType },
      // Without a required file, Execute would do nothing in silence. The service says what is missing.
      wrapSelectors: { validateShallowRequired: () => () => [], validateBeforeExecute: () => () => true },
    },
  },
  wrapComponents: { parameters: withRareOptionsFolded, contentType: keepingItsChoice },
});

const ui = SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#swagger-ui",
  plugins: [fixes],
  deepLinking: true,
  defaultModelsExpandDepth: 0,
  displayRequestDuration: true,
  validatorUrl: null,
  // Colouring a large answer freezes the tab.
  syntaxHighlight: false,
});

// Links in the description lead to routes on this page, which it would open in a new tab.
document.addEventListener("click", async (event) => {
  const route = /^#\/([^/]+)\/(\w+)$/.exec(event.target.closest(".info a")?.getAttribute("href") ?? "");
  if (!route) return;
  event.preventDefault();
  const group = decodeURIComponent(route[1]);
  // The routes of a collapsed group are not in the page until it is opened.
  ui.layoutActions.show(["operations-tag", group], true);
  let block;
  while (!(block = document.getElementById(`operations-${group.replaceAll(" ", "_")}-${route[2]}`))) await new Promise(requestAnimationFrame);
  if (!block.classList.contains("is-open")) block.querySelector(".opblock-summary-control").click();
  block.scrollIntoView();
});
