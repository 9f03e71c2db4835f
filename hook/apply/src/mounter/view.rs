//! The container's files as they are now, with the descriptors behind them.

use cudagate_image::tree::LiveTree;
use cudagate_image::{Folder, ImageRoot};
use std::os::fd::OwnedFd;
use std::rc::Rc;

pub struct View {
    root: ImageRoot,
    tree: Rc<LiveTree>,
}

impl View {
    /// A new look at the tree that `root` was made from.
    pub fn new(root: &ImageRoot, tree: &LiveTree) -> Self {
        let tree = Rc::new(tree.reopen());
        Self { root: root.afresh(tree.clone()), tree }
    }

    /// Forgets what was seen, after a change that could matter.
    pub fn refresh(&mut self) {
        *self = Self::new(&self.root, &self.tree);
    }

    pub fn folder_fd(&self, folder: &Folder) -> rustix::io::Result<Rc<OwnedFd>> {
        self.tree.folder_fd(&folder.path)
    }
}

impl std::ops::Deref for View {
    type Target = ImageRoot;

    fn deref(&self) -> &ImageRoot {
        &self.root
    }
}
