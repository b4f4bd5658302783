// anywidget takes one module. This one links the others, which arrive as text, and starts them.

function linker(sources) {
  const urls = new Map();
  const link = (name) => {
    if (!urls.has(name)) {
      const code = sources[name].replace(/from "\.\/([\w.]+)"/g, (_, other) => `from "${link(other)}"`);
      urls.set(name, URL.createObjectURL(new Blob([code], { type: "text/javascript" })));
    }
    return urls.get(name);
  };
  return (name) => import(link(name));
}

export default () => {
  let load;
  return {
    async render({ model, el }) {
      load ??= linker(model.get("modules"));
      const { mount } = await load("dashboard.js");
      return mount(model, el, load);
    },
  };
};
