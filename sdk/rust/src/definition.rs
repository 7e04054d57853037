//! The builder methods that tools, resources and prompts share.

/// For a builder with a JSON object in `definition`.
macro_rules! definition_methods {
    () => {
        /// Says what it is for. The default is the doc comment of the arguments' type.
        pub fn description(self, description: impl Into<String>) -> Self {
            self.member("description", description.into())
        }

        /// Gives it a name for people to read.
        pub fn title(self, title: impl Into<String>) -> Self {
            self.member("title", title.into())
        }

        /// Sets any member of its MCP definition, such as `annotations`, `icons` or `_meta`.
        pub fn member(mut self, name: &str, value: impl Into<serde_json::Value>) -> Self {
            self.definition[name] = value.into();
            self
        }
    };
}

pub(crate) use definition_methods;
